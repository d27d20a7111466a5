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
		l := t.Weights
		var metadata *gguf.Metadata
		tensors, err := l.Loaded, error(nil)
		if !l.InFolder() {
			metadata = copyKeys(&l.File.Metadata)
			tensors, err = exportGGUF(l.File, tensors)
		} else if tensors, err = t.Exports(); err == nil {
			metadata = copyKeys(&l.Metadata)
			tensors, err = exportFolder(l.Table, tensors)
		}
		if err != nil {
			return nil, nil, err
		}
		metadata.Set(quantizationVersionKey, uint32(2))
		if fileType, ok := checkpoint.FileType(l.Types()[0].Type); ok {
			metadata.Set(fileTypeKey, fileType)
		}
		return metadata, tensors, nil
	})
}
