package agents

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/files/gguf"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

const (
	publicTemplate   = "../../../shared/data/chat-templates/templates/Qwen3.5-4B.jinja"
	publicVocabulary = "../../../shared/data/tokenizer/ggml-vocab-gpt-2.gguf"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	return string(data)
}

// writeModel makes a random hybrid with Qwen3.5's template and GPT-2's vocabulary. The fixtures' own
// vocabulary would make an agent's prompts four times as long as they really are.
func writeModel(t *testing.T) string {
	for _, path := range []string{publicTemplate, publicVocabulary} {
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			t.Skipf("%s is absent", path)
		}
	}
	source, err := gguf.Open(publicVocabulary)
	check(t, err)
	defer source.Close()
	tokens, err := source.Strings("tokenizer.ggml.tokens")
	check(t, err)
	merges, err := source.Strings("tokenizer.ggml.merges")
	check(t, err)

	var file struct {
		Added []map[string]any `json:"added_tokens"`
		Model map[string]any   `json:"model"`

		Normalizer   any `json:"normalizer"`
		PreTokenizer any `json:"pre_tokenizer"`
		Decoder      any `json:"decoder"`
	}
	check(t, json.Unmarshal([]byte(readFile(t, filepath.Join(modeltest.Qwen3.Folder(), "tokenizer.json"))), &file))
	ids := map[string]int{}
	for _, token := range slices.DeleteFunc(slices.Clone(tokens), func(s string) bool { return strings.HasPrefix(s, "<|") }) {
		ids[token] = len(ids)
	}
	file.Model["vocab"], file.Model["merges"] = ids, merges
	for i, added := range file.Added {
		added["id"] = len(ids) + i
	}
	text, err := json.Marshal(file)
	check(t, err)

	dir := modeltest.Random{Seed: 1, Hybrid: true, Layers: 2, Width: 32, Rows: len(ids) + len(file.Added)}.Write(t)
	check(t, os.WriteFile(filepath.Join(dir, "tokenizer.json"), text, 0o600))
	return dir
}
