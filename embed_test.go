package idem_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

var (
	embedders = []modeltest.Fixture{modeltest.BERTMean, modeltest.BERTFirst, modeltest.Qwen3Embedding, modeltest.BERTReranker}
	cutting   = idem.Truncation{Enabled: true}
)

// vectors gives a reranker's scores as vectors too, in the order of the texts.
func vectors(t *testing.T, m *idem.Model, ref *modeltest.Vectors, texts []string, cut idem.Truncation) ([][]float32, error) {
	if m.Info().Task == idem.TaskEmbed {
		result, err := m.Embed(t.Context(), texts, idem.EmbedSettings{PromptName: ref.Prompt, Truncation: cut})
		return result.Vectors, err
	}
	ranking, err := m.Rerank(t.Context(), ref.Query, texts, idem.RerankSettings{Truncation: cut})
	scores := make([][]float32, len(texts))
	for i, r := range ranking.Results {
		scores[r.Index] = []float32{r.Score}
		if i > 0 && !(ranking.Results[i-1].Score >= r.Score) {
			t.Errorf("the best is not first: %v", ranking.Results)
		}
	}
	return scores, err
}

func sameBits(a, b []float32) bool {
	return len(a) > 0 && slices.EqualFunc(a, b, func(x, y float32) bool { return math.Float32bits(x) == math.Float32bits(y) && x == y })
}

func near(a, b []float32, tolerance float64) bool {
	return len(a) > 0 && slices.EqualFunc(a, b, func(x, y float32) bool { return math.Abs(float64(x-y)) <= tolerance })
}

func TestVectorsAndScoresMatchTheReference(t *testing.T) {
	for _, f := range embedders {
		m, ref := load(t, f.Folder(), idem.Options{}), f.Vectors(t)
		got, err := vectors(t, m, &ref, ref.Texts, cutting)
		if err != nil || m.Info().Embedding.Limit != ref.Limit {
			t.Fatalf("%s: a limit of %d; %v", f, m.Info().Embedding.Limit, err)
		}
		for i, want := range ref.Vectors {
			if !near(got[i], want, 0.002) {
				t.Errorf("%s: %.20q gave %v, want %v", f, ref.Texts[i], got[i], want)
			}
		}
		if ref.Tokens == nil {
			continue
		}
		result, err := m.EmbedTokens(t.Context(), ref.Tokens, idem.EmbedSettings{})
		if err != nil || !slices.EqualFunc(result.Vectors, got, sameBits) || result.Tokens != len(slices.Concat(ref.Tokens...)) {
			t.Errorf("%s: the reference's tokens give other vectors; %v", f, err)
		}
	}
}

func TestAVectorHasTheSameBitsInAnyCompany(t *testing.T) {
	for _, f := range embedders {
		ref := f.Vectors(t)
		alone, err := vectors(t, load(t, f.Folder(), idem.Options{Parallel: 1}), &ref, ref.Texts, cutting)
		if err != nil {
			t.Fatal(err)
		}
		for _, opts := range []idem.Options{{}, {Chunk: 7, Parallel: 3}} {
			m := load(t, f.Folder(), opts)
			var clients sync.WaitGroup
			for seed := range uint64(3) {
				clients.Go(func() {
					order := rand.New(rand.NewPCG(seed, 0)).Perm(len(ref.Texts))
					var texts []string
					for _, i := range order {
						texts = append(texts, ref.Texts[i])
					}
					got, err := vectors(t, m, &ref, texts, cutting)
					for at, i := range order {
						if err != nil || !sameBits(got[at], alone[i]) {
							t.Errorf("%s, %+v: text %d differs; %v", f, opts, i, err)
						}
					}
				})
			}
			clients.Wait()
			if s := m.Stats(); opts.Chunk == 0 && int(s.Passes) > len(ref.Texts) {
				t.Errorf("%s: %d passes for %d tokens", f, s.Passes, s.Rows)
			}
		}
	}
}

func TestALongInputIsCutOnlyOnRequestAndNeverToTheContext(t *testing.T) {
	for _, f := range embedders {
		m, ref := load(t, f.Folder(), idem.Options{}), f.Vectors(t)
		texts := []string{"a", ref.Texts[len(ref.Texts)-1]}
		refused := func(texts []string, cut idem.Truncation) idem.LengthError {
			_, err := vectors(t, m, &ref, texts, cut)
			long, ok := errors.AsType[*idem.LengthError](err)
			if !ok || m.Stats().Rows > 0 {
				t.Fatalf("%s: got %v after %d rows", f, err, m.Stats().Rows)
			}
			return *long
		}
		if e := refused(texts, idem.Truncation{}); e.Index != 1 || e.Limit != ref.Limit || e.Tokens <= e.Limit || e.Estimated {
			t.Errorf("%s: %+v", f, e)
		}
		if e := refused([]string{strings.Repeat("a ", 1<<20)}, idem.Truncation{}); !e.Estimated {
			t.Errorf("%s: %+v", f, e)
		}
		m = load(t, f.Folder(), idem.Options{Context: 64})
		if e := refused(texts, cutting); e.Context != 64 {
			t.Errorf("%s: %+v", f, e)
		}
		if _, err := vectors(t, m, &ref, texts[1:], idem.Truncation{Enabled: true, Limit: 64}); err != nil || m.Stats().Rows != 64 {
			t.Errorf("%s: %d rows; %v", f, m.Stats().Rows, err)
		}
	}
}

func TestACutSparesTheClosingToken(t *testing.T) {
	m, ref := load(t, modeltest.BERTMean.Folder(), idem.Options{}), modeltest.BERTMean.Vectors(t)
	last := len(ref.Texts) - 1
	got, err := m.EmbedTokens(t.Context(), [][]int32{m.Tokenize(ref.Texts[last], true), ref.Tokens[last]}, idem.EmbedSettings{Truncation: cutting})
	if err != nil || !sameBits(got.Vectors[0], got.Vectors[1]) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestDimensionsKeepTheStartOfAVector(t *testing.T) {
	for _, f := range []modeltest.Fixture{modeltest.BERTMean, modeltest.BERTFirst} {
		m, ref := load(t, f.Folder(), idem.Options{}), f.Vectors(t)
		want, squares := ref.Vectors[0][:8], 0.0
		for _, v := range want {
			squares += float64(v * v)
		}
		for i := 0; f == modeltest.BERTMean && i < len(want); i++ {
			want[i] /= float32(math.Sqrt(squares))
		}
		got, err := m.Embed(t.Context(), ref.Texts[:1], idem.EmbedSettings{Dimensions: 8}) // with the default prompt
		if err != nil || !near(got.Vectors[0], want, 0.002) {
			t.Errorf("%s: got %v, %v; want %v", f, got, err, want)
		}
	}
}

// edited returns a copy of a fixture in which one piece of a file is replaced.
func edited(t *testing.T, f modeltest.Fixture, name, old, replacement string) string {
	dir := t.TempDir()
	path := filepath.Join(dir, name)
	if err := os.CopyFS(dir, os.DirFS(f.Folder())); err != nil {
		t.Fatal(err)
	}
	text, err := os.ReadFile(path)
	if err != nil || !strings.Contains(string(text), old) {
		t.Fatalf("%s lacks %s; %v", name, old, err)
	}
	if err := os.WriteFile(path, []byte(strings.Replace(string(text), old, replacement, 1)), 0o600); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestWhatAnEmbedderAsksForIsDoneOrRefusedByName(t *testing.T) {
	const pooling = "1_Pooling/config.json"
	for _, c := range []struct {
		fixture              modeltest.Fixture
		file, old, new, want string
	}{
		{modeltest.BERTMean, "modules.json", "models.Normalize", "models.Dense", "Transformer, Pooling, Dense"},
		{modeltest.BERTMean, "modules.json", "sentence_transformers.models.Pooling", "custom.Pooling", "custom.Pooling"},
		{modeltest.BERTMean, "modules.json", "1_Pooling", "../1_Pooling", "leaves the model's folder"},
		{modeltest.BERTMean, "modules.json", "1_Pooling", "2_Pooling", "missing"},
		{modeltest.BERTMean, pooling, "{", `{"pooling_mode_max_tokens": true, `, "max and mean"},
		{modeltest.BERTMean, "sentence_bert_config.json", "80", "97", "max_seq_length"},
		{modeltest.BERTMean, "tokenizer_config.json", "true", "false", "do_lower_case"},
		{modeltest.BERTMean, "config.json", `"gelu"`, `"relu"`, "hidden_act"},
		{modeltest.BERTMean, "config.json", `"bert"`, `"mpnet"`, "mpnet"},
		{modeltest.BERTMean, "config.json", "{", `{"position_embedding_type": "relative_key", `, "relative_key"},
		{modeltest.BERTMean, "config.json", `"num_hidden_layers": 2`, `"num_hidden_layers": 1`, "encoder.layer.1"},
		{modeltest.BERTFirst, pooling, "{", `{"include_prompt": false, `, "include_prompt"},
		{modeltest.BERTReranker, "config.json", `"LABEL_0"}`, `"a", "1": "b"}`, "2 labels"},
		{modeltest.BERTReranker, "config.json", "BertForSequenceClassification", "BertModel", "modules.json"},
		{modeltest.BERTReranker, "config.json", "{", `{"sbert_ce_default_activation_function": "torch.nn.Tanh", `, "Tanh"},
		{modeltest.Qwen3Embedding, pooling, "{", `{"pooling_mode": "mean", `, `"mean" is not supported`},
		{modeltest.Qwen3Embedding, "config.json", "{", `{"is_causal": false, `, "is_causal"},
	} {
		_, err := idem.Inspect(t.Context(), edited(t, c.fixture, c.file, c.old, c.new), idem.Options{CacheDisk: -1})
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s with %s: got %v", c.file, c.new, err)
		}
	}
}

func TestTheFingerprintCoversWhatRunsOnTheHost(t *testing.T) {
	seen := map[string]bool{}
	for _, path := range []string{
		modeltest.BERTFirst.Folder(), edited(t, modeltest.BERTFirst, "1_Pooling/config.json", `"cls"`, `"mean"`),
		edited(t, modeltest.BERTFirst, "config_sentence_transformers.json", "where", "the"),
	} {
		info, err := idem.Inspect(t.Context(), path, idem.Options{CacheDisk: -1})
		if err != nil || seen[info.Fingerprint] {
			t.Errorf("%s: %s again; %v", path, info.Fingerprint, err)
		}
		seen[info.Fingerprint] = true
	}
}

func TestACatalogLoadsAnEmbedderBesideOtherModels(t *testing.T) {
	c := newCatalog(t, idem.CatalogOptions{Memory: roomy}, idem.Options{})
	if err := c.Add(t.Context(), modeltest.BERTMean.Folder(), idem.Options{Threads: 1, CacheDisk: -1, Draft: idem.DraftNgram}); err != nil {
		t.Fatal(err)
	}
	_, release := acquire(t, c, "a")
	defer release()
	m, release := acquire(t, c, "bert-mean")
	defer release()
	ref := modeltest.BERTMean.Vectors(t)
	if got, err := vectors(t, m, &ref, ref.Texts, cutting); err != nil || !near(got[0], ref.Vectors[0], 0.002) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestAnEmbedderStopsOnceItsWeightsChange(t *testing.T) {
	dir := edited(t, modeltest.BERTMean, "config.json", "{", "{")
	m := load(t, dir, idem.Options{})
	if err := overwrite(filepath.Join(dir, "model.safetensors")); err != nil {
		t.Skipf("this system guards a file in use: %v", err)
	}
	if _, err := m.Embed(t.Context(), []string{"a"}, idem.EmbedSettings{}); err == nil || m.Failed().Err() == nil {
		t.Errorf("got %v", err)
	}
}

func TestTheCacheTypeChangesNoEmbedder(t *testing.T) {
	for _, f := range []modeltest.Fixture{modeltest.BERTMean, modeltest.Qwen3Embedding} {
		if load(t, f.Folder(), idem.Options{CacheType: "int8"}).Info().Fingerprint != load(t, f.Folder(), idem.Options{}).Info().Fingerprint {
			t.Errorf("%s has another fingerprint", f)
		}
	}
}
