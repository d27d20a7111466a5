package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/model/modeltest"
	"github.com/idem-llm/idem/internal/model/ryzen/packtest"
)

func tinyPack(t *testing.T) *packtest.Pack {
	shape := packtest.Shape{Type: "qwen3", Width: 128, Heads: 2, KVHeads: 1, HeadDim: 64, Hidden: 128, Layers: 3, Vocab: 323, Tied: true}
	return packtest.New(t, shape.Random(modeltest.Qwen3.Folder()), packtest.Format{V19: true})
}

func expectWords(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is missing from\n%s", word, text)
		}
	}
}

func TestAPackIsInspectedImportedAndRun(t *testing.T) {
	isolate(t)
	dir, file := tinyPack(t).Save(t, t.TempDir()), filepath.Join(t.TempDir(), "the model.gguf")
	expectWords(t, succeed(t, "", "inspect", dir).stdout,
		"stride vote", "4 headers to a block", "13 of 13 in place", "3 of 3 blocks", "inner headers", "22 matrices", "correlation 0.99", "it can be imported")
	for _, args := range [][]string{{"run", dir, "hello"}, {"serve", dir, "--port", "0"}, {"convert", dir, "-o", file}} {
		o := command(t.Context(), "", args...)
		if expectWords(t, o.stderr, "idem import "+dir+" -o"); o.status != 1 {
			t.Errorf("%q: %+v", args, o)
		}
	}
	o := succeed(t, "", "import", dir, "-o", file)
	expectWords(t, o.stdout, file)
	expectWords(t, o.stderr, "(100%)", "warning: this shape is unconfirmed")
	logits(t, file, "hello")
}

func TestARefusedPackIsReportedAndLeavesNoFile(t *testing.T) {
	pack, out := tinyPack(t), t.TempDir()
	pack.Files["tokenizer.json"], pack.Config["rms_norm_eps"] = nil, 1e-5
	dir := pack.Save(t, t.TempDir())
	o := command(t.Context(), "", "inspect", dir)
	if expectWords(t, o.stdout, "stride vote", "no-tokenizer", "epsilon-mismatch"); o.status != 1 {
		t.Errorf("inspect: %+v", o)
	}
	o = command(t.Context(), "", "import", dir, "-o", filepath.Join(out, "model.gguf"), "--tokenizer", modeltest.Qwen3.Folder())
	expectWords(t, o.stderr, "epsilon-mismatch", "expected", "found")
	if left, _ := os.ReadDir(out); o.status != 1 || strings.Count(o.stderr, "\n") != 1 || len(left) > 0 {
		t.Errorf("import: %+v, leaving %v", o, left)
	}
}
