package main

import (
	"path/filepath"
	"testing"

	"github.com/idem-llm/idem/internal/model/modeltest"
)

func TestConvertWritesTheTowerBesideTheModel(t *testing.T) {
	isolate(t)
	dir := t.TempDir()
	file, projector := filepath.Join(dir, "m.gguf"), filepath.Join(dir, "mmproj-m.gguf")
	succeed(t, "", "convert", modeltest.Idefics3.Folder(), "-o", file)
	expectKept(t, projector, "convert", file, "-o")
}
