package weights

import (
	"path/filepath"
	"testing"
)

func TestAnOutputMayNotHideAFoldersShards(t *testing.T) {
	dir := t.TempDir()
	files := []string{filepath.Join(dir, "model-00001-of-00002.safetensors")}
	for path, refused := range map[string]bool{
		filepath.Join(dir, "model.safetensors"):         true,
		filepath.Join(dir, "model.gguf"):                false,
		filepath.Join(t.TempDir(), "model.safetensors"): false,
	} {
		if err := CheckOutput(path, files); (err != nil) != refused {
			t.Errorf("%s: got %v", path, err)
		}
	}
}
