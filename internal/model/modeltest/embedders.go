package modeltest

import (
	"encoding/json"
	"os"
	"testing"
)

// The embedders and the reranker, which are only folders.
const (
	BERTMean       Fixture = "embedders/bert-mean" // normalised, with a max_seq_length
	BERTFirst      Fixture = "embedders/bert-cls"  // not normalised, with a default prompt
	BERTReranker   Fixture = "embedders/bert-rerank"
	Qwen3Embedding Fixture = "embedders/qwen3"
)

// Vectors are sentence-transformers' results for some texts, of which the last was cut to the limit.
type Vectors struct {
	Texts         []string
	Prompt, Query string // the name of an embedder's; a reranker's
	Limit         int
	Tokens        [][]int32
	Vectors       [][]float32 // a reranker's have one component
}

// Vectors reads those of an embedder or a reranker.
func (f Fixture) Vectors(t testing.TB) (v Vectors) {
	data, err := os.ReadFile(f.Folder() + ".json")
	check(t, err)
	check(t, json.Unmarshal(data, &v))
	return v
}
