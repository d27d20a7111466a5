package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/model/modeltest"
)

// expectKept runs a command whose last argument is its output, with each way of naming a file there.
func expectKept(t *testing.T, file string, args ...string) {
	t.Helper()
	before, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	names, links := []string{filepath.Dir(file) + "/./" + filepath.Base(file)}, t.TempDir()
	if hard := filepath.Join(links, "hard"); os.Link(file, hard) == nil {
		names = append(names, hard)
	}
	if folder := filepath.Join(links, "folder"); os.Symlink(filepath.Dir(file), folder) == nil {
		names = append(names, filepath.Join(folder, filepath.Base(file)))
	}
	if soft := filepath.Join(links, "soft"); os.Symlink(file, soft) == nil {
		names = append(names, soft)
	}
	for _, name := range names {
		o := command(t.Context(), "", append(args, name)...)
		if after, _ := os.ReadFile(file); o.status != 1 || !strings.Contains(o.stderr, "would be lost") || !bytes.Equal(before, after) {
			t.Fatalf("idem %q %s: %+v", args, name, o)
		}
	}
}

func TestNoOutputReplacesAFileInUse(t *testing.T) {
	isolate(t)
	folder, drafter, template := modeltest.Target.Copy(t), modeltest.DFlash2.Copy(t), writeFile(t, "{{ 1 }}")
	dump := func(model string, more ...string) []string {
		return append(append([]string{"run", model, "--token-ids", "1", "--max-tokens", "1", "--cache-disk", "0"}, more...), "--dump-logits")
	}
	for _, name := range []string{"model.safetensors", "config.json", "tokenizer.json"} {
		expectKept(t, filepath.Join(folder, name), "convert", folder, "-o")
		expectKept(t, filepath.Join(folder, name), dump(folder)...)
	}
	expectKept(t, filepath.Join(drafter, "config.json"), dump(folder, "--draft", drafter)...)
	expectKept(t, template, dump(folder, "--chat-template", template)...)

	gguf := filepath.Join(t.TempDir(), "model.gguf")
	succeed(t, "", "convert", folder, "-o", gguf)
	expectKept(t, gguf, "convert", gguf, "--quantize", "q4_0", "-o")
	expectKept(t, gguf, "convert", filepath.Dir(gguf), "-o")
	expectKept(t, gguf, dump(gguf)...)
	expectKept(t, gguf, dump(folder)...)
	expectKept(t, filepath.Join(folder, "model.safetensors"), dump(gguf)...)

	for range 2 { // an earlier output is no model's file, even in its folder
		succeed(t, "", append(dump(folder), filepath.Join(folder, "logits"))...)
		succeed(t, "", "convert", folder, "-o", filepath.Join(folder, "model.gguf"))
	}
}

func TestAFolderThatHoldsOneGGUFRunsIt(t *testing.T) {
	isolate(t)
	dir := t.TempDir()
	succeed(t, "", "convert", modeltest.Qwen3.Folder(), "-o", filepath.Join(dir, "m.gguf"))
	if !bytes.Equal(logits(t, dir, "", "hi"), logits(t, filepath.Join(dir, "m.gguf"), "", "hi")) {
		t.Error("the folder gives other logits than its file")
	}
}
