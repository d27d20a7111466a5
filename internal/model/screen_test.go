package model

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/model/modeltest"
)

func TestScreenPassesEveryFixtureAndItsEveryStart(t *testing.T) {
	models := filepath.Dir(modeltest.Qwen3.GGUF())
	files, _ := filepath.Glob(filepath.Join(models, "*.gguf"))
	configs, _ := filepath.Glob(filepath.Join(models, "*", "config.json"))
	if len(files) == 0 || len(configs) == 0 {
		t.Fatal("no fixtures in", models)
	}
	for _, path := range append(files, configs...) {
		data, err := os.ReadFile(path)
		for n := 0; err == nil && n <= 100; n++ {
			err = Screen(filepath.Base(path), data[:n])
		}
		if err == nil {
			err = Screen(filepath.Base(path), data)
		}
		if err != nil {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func TestScreenNamesOtherFamilies(t *testing.T) {
	data, err := os.ReadFile(modeltest.Qwen3.GGUF())
	if err != nil {
		t.Fatal(err)
	}
	for file, start := range map[string][]byte{
		"m.gguf":      bytes.ReplaceAll(data[:200], []byte("qwen3"), []byte("gemma")),
		"config.json": []byte(`{"model_type": "gemma"}`),
	} {
		if err := Screen(file, start); err == nil || !strings.Contains(err.Error(), `"gemma" is not supported`) {
			t.Errorf("%s gave %v", file, err)
		}
	}
}
