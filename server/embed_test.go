package server

import (
	"encoding/base64"
	"encoding/binary"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

const embeddingsPath, rerankPath = "/v1/embeddings", "/v1/rerank"

func newSiteOf(t *testing.T, f modeltest.Fixture) *site {
	model, err := idem.Load(t.Context(), f.Folder(), idem.Options{Threads: 1, CacheDisk: -1})
	if err != nil {
		t.Fatal(err)
	}
	s := &site{Server: New(Options{}), t: t, model: model}
	s.SetModel(model)
	listening := httptest.NewServer(s)
	s.url = listening.URL
	t.Cleanup(func() {
		listening.Close()
		_ = model.Close()
	})
	return s
}

func TestEveryWayToAskGivesTheSameVector(t *testing.T) {
	s := newSiteOf(t, modeltest.BERTMean)
	direct, err := s.model.Embed(t.Context(), []string{"the cat"}, idem.EmbedSettings{Dimensions: 16})
	if err != nil {
		t.Fatal(err)
	}
	want, tokens := direct.Vectors[0], asJSON(at(s.ask("/tokenize", `{"prompt": "the cat"}`), "tokens"))
	for _, c := range [][3]string{
		{embeddingsPath, `"input": "the cat"`, "data.0.embedding"},
		{embeddingsPath, `"input": ["a", "the cat"], "encoding_format": "float"`, "data.1.embedding"},
		{embeddingsPath, `"input": ` + tokens, "data.0.embedding"},
		{embeddingsPath, `"input": [[5], ` + tokens + "]", "data.1.embedding"},
		{embeddingsPath, `"input": "the cat sat", "truncate_prompt_tokens": 4`, "data.0.embedding"},
		{"/api/embed", `"input": ["a", "the cat"], "keep_alive": "5m"`, "embeddings.1"},
		{"/api/embeddings", `"prompt": "the cat"`, "embedding"},
	} {
		if got := at(s.ask(c[0], `{"dimensions": 16, `+c[1]+"}"), c[2]); !reflect.DeepEqual(got, parse(t, asJSON(want))) {
			t.Errorf("%s: got %v, want %v", c[1], got, want)
		}
	}
	reply := s.ask(embeddingsPath, `{"input": ["a", "the cat"], "dimensions": 16, "encoding_format": "base64"}`)
	expect(t, reply, fields{"object": "list", "model": "bert-mean", "data.1.index": 1, "usage.prompt_tokens": 7, "usage.total_tokens": 7})
	got := make([]float32, 16)
	if err := binary.Read(base64.NewDecoder(base64.StdEncoding, strings.NewReader(textAt(reply, "data.1.embedding"))), binary.LittleEndian, got); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	expect(t, s.ask("/api/embed", `{"truncate": true, "input": "`+strings.Repeat("a ", 99)+`"}`), fields{"prompt_eval_count": 80})
	expectText(t, s.send("/api/embed", `{"input": ""}`).body, `"embeddings":[]`)
	expectText(t, s.send("/api/show", `{"model": "any"}`).body, `"capabilities":["embedding"]`, `"bert.embedding_length":64`)
	for _, path := range []string{"/health", "/status", "/v1/models", "/props", "/api/tags"} {
		s.ask(path, "")
	}
	expectText(t, s.send("/metrics", "").body, `idem_sequences_total{model="bert-mean"} 10`)
}

func TestRerankListsTheBestFirst(t *testing.T) {
	ref := modeltest.BERTReranker.Vectors(t)
	best := slices.IndexFunc(ref.Vectors, func(v []float32) bool { return v[0] == slices.Max(slices.Concat(ref.Vectors...)) })
	documents := []any{fields{"text": ref.Texts[0]}}
	for _, text := range ref.Texts[1:] {
		documents = append(documents, text)
	}
	body := fields{"query": ref.Query, "documents": documents, "top_n": 2, "truncate": true, "return_documents": true}
	reply := newSiteOf(t, modeltest.BERTReranker).ask(rerankPath, asJSON(body))
	expect(t, reply, fields{"results.0.index": best, "results.0.document.text": ref.Texts[best], "results.2": nil})
	if first, second := at(reply, "results.0.relevance_score").(float64), at(reply, "results.1.relevance_score").(float64); !(first > second) {
		t.Errorf("%v comes before %v", first, second)
	}
}

func TestBadRequestsForVectorsNameTheCause(t *testing.T) {
	embedder, reranker, writer := newSiteOf(t, modeltest.BERTMean), newSiteOf(t, modeltest.BERTReranker), newSiteOf(t, modeltest.Qwen3)
	long := `"` + strings.Repeat("a ", 99) + `"`
	for _, c := range []struct {
		*site
		path, body, want string
	}{
		{embedder, embeddingsPath, `"input": []`, "input is missing or empty"},
		{embedder, embeddingsPath, `"input": ["a", 1]`, "array of strings"},
		{embedder, embeddingsPath, `"input": [[1], "a"]`, "item 1"},
		{embedder, embeddingsPath, `"input": [[]]`, "input 0 is empty"},
		{embedder, embeddingsPath, `"input": [50000]`, "vocabulary"},
		{embedder, embeddingsPath, `"input": ` + many(maxInputs+1, `"a"`), "the limit is 2048"},
		{embedder, embeddingsPath, `"input": ["a", ` + long + "]", "input 1 has 101 tokens, but the limit is 80"},
		{embedder, embeddingsPath, `"input": "a", "dimensions": 65`, "this model's 64"},
		{embedder, embeddingsPath, `"input": "a", "encoding_format": "int8"`, "float or base64"},
		{embedder, embeddingsPath, `"input": "a", "prompt_name": "query"`, "no prompt named"},
		{embedder, embeddingsPath, `"input": "a", "truncate_prompt_tokens": 2`, "from 3 to"},
		{embedder, embeddingsPath, `"input": "a", "add_special_tokens": false`, "not supported"},
		{embedder, "/api/embed", `"input": ` + long, "set truncate to true"},
		{embedder, chatPath, hello, "is an embedder"},
		{embedder, completionPath, `"prompt": "a"`, "is an embedder"},
		{embedder, completionPath, `"prompt": [1]`, "is an embedder"},
		{embedder, "/apply-template", hello, "is an embedder"},
		{embedder, "/infill", `"input_prefix": "a", "input_suffix": "b"`, "is an embedder"},
		{embedder, rerankPath, `"query": "a", "documents": ["a"]`, "needs a reranker"},
		{reranker, embeddingsPath, `"input": "a"`, "is a reranker"},
		{reranker, rerankPath, `"documents": ["a"]`, "query is missing"},
		{reranker, rerankPath, `"query": "a", "documents": [1]`, "item 0"},
		{reranker, rerankPath, `"query": "a", "documents": [` + long + "]", "context_length_exceeded"},
		{writer, embeddingsPath, `"input": "a"`, "needs an embedder"},
	} {
		if r := c.send(c.path, "{"+c.body+"}"); r.status != http.StatusBadRequest || !strings.Contains(r.body, c.want) {
			t.Errorf("%s with %.80s: %d %s", c.path, c.body, r.status, r.body)
		}
	}
}
