package idem

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/idem-llm/idem/internal/assemble"
	"github.com/idem-llm/idem/internal/engine/embed"
	"github.com/idem-llm/idem/internal/text/tokenizer"
)

// Task is what a model is for. It follows from the model's files.
type Task string

// The tasks.
const (
	TaskGenerate Task = "generate" // Chat and Generate
	TaskEmbed    Task = "embed"
	TaskRerank   Task = "rerank"
)

// EmbeddingInfo describes an embedder. A reranker has only a Limit.
type EmbeddingInfo struct {
	Dimensions int
	Limit      int               // most tokens in one input, by the model's files. Info.Context may be less.
	Pooling    string            // "mean", "cls" or "lasttoken"
	Normalized bool              // vectors have a length of 1
	Prompts    map[string]string // by name, for EmbedSettings.PromptName
}

func publicEmbedding(e *assemble.Embedding) (Task, EmbeddingInfo) {
	switch {
	case e == nil:
		return TaskGenerate, EmbeddingInfo{}
	case e.Reranks:
		return TaskRerank, EmbeddingInfo{Limit: e.Limit}
	}
	return TaskEmbed, EmbeddingInfo{
		Dimensions: e.Dimensions, Limit: e.Limit, Pooling: e.Pooling, Normalized: e.Normalized, Prompts: maps.Clone(e.Prompts),
	}
}

// Truncation says what becomes of an input that is too long. The zero value refuses it.
type Truncation struct {
	Enabled bool // cut its end off
	Limit   int  // most tokens in an input, if that is to be less than the model's limit
}

// EmbedSettings steer Embed. The zero value gives what sentence-transformers' encode gives, but cuts no text.
type EmbedSettings struct {
	// Dimensions keeps so many of a vector's first components, before it is normalised. 0 keeps all.
	Dimensions int
	// PromptName puts one of the model's prompts, such as "query", before each text. Empty takes its default, if it has one.
	PromptName string
	Truncation Truncation
}

// Embeddings are the result of Embed.
type Embeddings struct {
	Vectors [][]float32 // in the order of the inputs
	Tokens  int         // in all inputs, after any cut
}

// Embed returns each text's vector, whose bits do not depend on the other texts, other requests or the device.
// It fails with a *RequestError, a *LengthError, ErrBusy, ErrClosed or ctx's error.
func (m *Model) Embed(ctx context.Context, texts []string, settings EmbedSettings) (Embeddings, error) {
	if err := m.info.require(TaskEmbed); err != nil {
		return Embeddings{}, err
	}
	prompts := m.running.Embedder.Prompts
	prompt, ok := prompts[cmp.Or(settings.PromptName, m.running.Embedder.DefaultPrompt)]
	if !ok && settings.PromptName != "" {
		known := cmp.Or(strings.Join(slices.Sorted(maps.Keys(prompts)), ", "), "none")
		return Embeddings{}, refuse("prompt_name", "the model has no prompt named %.60q; it has %s", settings.PromptName, known)
	}
	frame := m.running.Tokenizer.Frames().Single
	return m.embed(ctx, len(texts), settings, func(i, limit int) (embed.Text, error) {
		tokens, err := m.tokenizeInput(ctx, i, prompt+texts[i], settings.Truncation)
		return framed(frame, tokens, nil, limit, settings.Truncation), err
	})
}

// EmbedTokens is Embed for tokens, which are used as they are: Tokenize(text, true) gives a text's.
// A cut spares the tokens that close an input.
func (m *Model) EmbedTokens(ctx context.Context, inputs [][]int32, settings EmbedSettings) (Embeddings, error) {
	if err := m.info.require(TaskEmbed); err != nil {
		return Embeddings{}, err
	}
	if settings.PromptName != "" {
		return Embeddings{}, refuse("prompt_name", "a prompt can precede only a text, and not tokens")
	}
	return m.embed(ctx, len(inputs), settings, func(i, limit int) (embed.Text, error) {
		tokens := inputs[i]
		if at := slices.IndexFunc(tokens, func(id int32) bool { return id < 0 || int(id) >= m.info.Vocabulary }); at >= 0 {
			return embed.Text{}, refuse("input", "input %d has the token %d, but the vocabulary has %d; send text, or this model's own tokens",
				i, tokens[at], m.info.Vocabulary)
		}
		if settings.Truncation.Enabled {
			tokens = m.running.Tokenizer.Frames().Single.CutFilled(limit, tokens)
		}
		return embed.Text{Tokens: slices.Clone(tokens)}, nil
	})
}

// RerankSettings steer Rerank.
type RerankSettings struct {
	// Truncation applies to the query and a document together, and cuts the longer of the two first.
	Truncation Truncation
}

// Ranking is the result of Rerank.
type Ranking struct {
	Results []Relevance // best first; of two equals, the earlier
	Tokens  int         // in all pairs, after any cut
}

// Relevance is how well one document answers the query.
type Relevance struct {
	Index int // of the document
	Score float32
}

// Rerank scores each document against a query. In other respects it is like Embed.
func (m *Model) Rerank(ctx context.Context, query string, documents []string, settings RerankSettings) (Ranking, error) {
	if err := m.info.require(TaskRerank); err != nil {
		return Ranking{}, err
	}
	first, err := m.tokenizeInput(ctx, 0, query, settings.Truncation)
	if err != nil {
		return Ranking{}, err
	}
	frame := m.running.Tokenizer.Frames().Pair
	scores, err := m.embed(ctx, len(documents), EmbedSettings{Truncation: settings.Truncation}, func(i, limit int) (embed.Text, error) {
		second, err := m.tokenizeInput(ctx, i, documents[i], settings.Truncation)
		return framed(frame, first, second, limit, settings.Truncation), err
	})
	ranking := Ranking{Tokens: scores.Tokens}
	for i, score := range scores.Vectors {
		ranking.Results = append(ranking.Results, Relevance{i, score[0]})
	}
	slices.SortStableFunc(ranking.Results, func(a, b Relevance) int { return cmp.Compare(b.Score, a.Score) })
	return ranking, err
}

// LengthError reports an input of an embedder, or a reranker's query and document together, that is too long.
type LengthError struct {
	Index, Tokens int
	Estimated     bool // it is so long that only its start was tokenised
	Limit         int  // the model's or the request's, to which it could be cut
	// Context is set if that is what it exceeds. No input is cut to it, since a vector would then depend on memory.
	Context int
}

// Error gives the numbers and the remedy.
func (e *LengthError) Error() string {
	about := ""
	if e.Estimated {
		about = "about "
	}
	start := fmt.Sprintf("input %d has %s%d tokens", e.Index, about, e.Tokens)
	if e.Context > 0 {
		return fmt.Sprintf("%s, but the context holds %d; shorten it, set truncate_prompt_tokens, or raise --context or --memory", start, e.Context)
	}
	return fmt.Sprintf("%s, but the limit is %d; split it, or set truncate to true to leave its end out", start, e.Limit)
}

// require refuses a request that is for another kind of model.
func (i *Info) require(task Task) error {
	if i.Task == task {
		return nil
	}
	kinds := map[Task]string{
		TaskGenerate: "a model that writes text", TaskEmbed: "an embedder (for /v1/embeddings)", TaskRerank: "a reranker (for /v1/rerank)",
	}
	needed, _, _ := strings.Cut(kinds[task], " (")
	return refuse("model", "%s is %s, and this request needs %s", i.Name, kinds[i.Task], needed)
}

// embed checks all of so many inputs before it runs any. Input returns one, cut to limit if that is allowed.
func (m *Model) embed(ctx context.Context, n int, s EmbedSettings, input func(i, limit int) (embed.Text, error)) (result Embeddings, err error) {
	if err := s.check(m); err != nil {
		return result, err
	}
	limit, dimensions := cmp.Or(s.Truncation.Limit, m.info.Embedding.Limit), cmp.Or(s.Dimensions, m.info.Embedding.Dimensions, 1)
	texts, held := make([]embed.Text, n), newCharges(ctx) // a server's request holds the vectors until it has replied
	for i := range texts {
		texts[i], err = input(i, limit)
		switch tokens := len(texts[i].Tokens); {
		case err != nil:
		case tokens == 0:
			err = refuse("input", "input %d is empty", i)
		case tokens > limit:
			err = &LengthError{Index: i, Tokens: tokens, Limit: limit}
		case tokens > m.info.Context:
			err = &LengthError{Index: i, Tokens: tokens, Limit: limit, Context: m.info.Context}
		default:
			result.Tokens += tokens
			err = cmp.Or(ctx.Err(), held.add(ctx, int64(5*tokens+4*dimensions+tokenBytes)))
		}
		if err != nil {
			return Embeddings{}, err
		}
	}
	result.Vectors, err = m.running.Embedder.Embed(ctx, texts, dimensions)
	if err != nil {
		return Embeddings{}, publicError(err)
	}
	return result, nil
}

func (s *EmbedSettings) check(m *Model) error {
	info, frames := &m.info.Embedding, m.running.Tokenizer.Frames()
	least := frames.Single.Added() + 1
	if m.info.Task == TaskRerank {
		least = frames.Pair.Added() + 2
	}
	switch limit := s.Truncation.Limit; {
	case s.Dimensions < 0 || s.Dimensions > info.Dimensions:
		return refuse("dimensions", "dimensions is %d, but must be from 1 to this model's %d", s.Dimensions, info.Dimensions)
	case limit != 0 && (limit < least || limit > info.Limit):
		return refuse("truncate_prompt_tokens", "the limit of an input is %d tokens, but must be from %d to this model's %d", limit, least, info.Limit)
	}
	return nil
}

// tokenizeInput reads the spelling of a control token as that token, since sentence-transformers does and
// some models separate fields so.
func (m *Model) tokenizeInput(ctx context.Context, index int, text string, t Truncation) ([]int32, error) {
	if limit := m.info.Embedding.Limit; !t.Enabled {
		if tokens, exceeds := m.running.Tokenizer.Exceeds(2*limit, true, text); exceeds {
			return nil, &LengthError{Index: index, Tokens: tokens, Estimated: true, Limit: limit}
		}
	}
	return prepare(ctx, int64(len(text))*renderingBytes, false, func() ([]int32, error) { return m.Tokenize(text, false), nil })
}

func framed(frame tokenizer.Frame, first, second []int32, limit int, t Truncation) (text embed.Text) {
	if t.Enabled {
		first, second = frame.Cut(limit, first, second)
	}
	text.Tokens, text.Types = frame.Fill(first, second)
	return text
}
