//go:build unix

package checkpoint_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/model/checkpoint"
	"github.com/idem-llm/idem/internal/model/family"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

func TestAFileCutDuringLoadIsAnError(t *testing.T) {
	dir := modeltest.Qwen3.Copy(t)
	c, err := checkpoint.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	path := filepath.Join(dir, "model.safetensors")
	if err := os.Truncate(path, 0); err != nil {
		t.Fatal(err)
	}
	err = c.Read(func() error {
		_, err := family.Load(c, checkpoint.Recipe{}, backend.StoreF16)
		t.Error("the load went on, to", err)
		return err
	})
	if err == nil || !strings.HasPrefix(err.Error(), path+": the file was changed while in use") {
		t.Errorf("got %v", err)
	}
}
