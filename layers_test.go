package idem_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// layers orders the packages: each may import only from the rows above its own.
var layers = [][]string{
	{"quant", "textfile"},
	{"client", "fmath", "host", "jsonv", "kernel/layout", "mem", "modeltest", "mpi", "onnx", "prose", "web"},
	{"backend", "grammar", "hub", "jinja", "kernel", "kernel/gen", "replay", "ryzen/packtest", "sample", "sched", "tokenizer", "weights"},
	{"backend/cpu", "chat", "nn", "state", "weights/gguf", "weights/safetensors"},
	{"disk", "model"},
	{"backend/shard", "draft", "prefix", "ryzen"},
	{"engine"},
	{"script"},
	{"."},
	{"api"},
	{"api/anthropic", "api/openai"},
	{"api/responses"},
	{"server"},
	{"verify"},
	{"cmd/idem"},
}

func layerOf(folder string) int {
	return slices.IndexFunc(layers, func(row []string) bool { return slices.Contains(row, strings.TrimPrefix(folder, "internal/")) })
}

func TestPackagesImportOnlyFromEarlierLayers(t *testing.T) {
	err := filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case path == "tools" || path == "tests" || entry.IsDir() && path != "." && entry.Name()[0] == '.':
			return fs.SkipDir
		case !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go"):
			return nil
		}
		own := layerOf(filepath.ToSlash(filepath.Dir(path)))
		if own < 0 {
			t.Errorf("%s belongs to no layer", path)
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			if rest, ok := strings.CutPrefix(imported, "github.com/idem-llm/idem"); ok && layerOf(filepath.ToSlash(filepath.Clean("."+rest))) >= own {
				t.Errorf("%s imports %s, which is not in an earlier layer", path, imported)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
