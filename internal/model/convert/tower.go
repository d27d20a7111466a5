package convert

import (
	"context"

	"github.com/idem-llm/idem/internal/files/gguf"
	"github.com/idem-llm/idem/internal/model/checkpoint"
	"github.com/idem-llm/idem/internal/model/family"
)

// WriteTower is Write for a vision tower, whose GGUF llama.cpp calls an mmproj file.
func WriteTower(ctx context.Context, t *family.Tower, path string, progress func(done, total int64)) error {
	return write(ctx, t.Weights.Table, path, progress, func() (*gguf.Metadata, []checkpoint.Tensor, error) {
		metadata, tensors, err := exportTower(t)
		metadata.Set(quantizationVersionKey, uint32(2))
		if fileType, ok := checkpoint.FileType(t.Weights.Types()[0].Type); ok {
			metadata.Set(fileTypeKey, fileType)
		}
		return metadata, tensors, err
	})
}

func exportTower(t *family.Tower) (*gguf.Metadata, []checkpoint.Tensor, error) {
	l := t.Weights
	if !l.InFolder() {
		tensors, err := exportGGUF(l.File, l.Loaded)
		return copyKeys(&l.File.Metadata), tensors, err
	}
	tensors, err := t.Exports()
	if err == nil {
		tensors, err = exportFolder(l.Table, tensors)
	}
	return copyKeys(&l.Metadata), tensors, err
}
