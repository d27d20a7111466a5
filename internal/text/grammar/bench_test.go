package grammar

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/idem-llm/idem/internal/base/jsonv"
	"github.com/idem-llm/idem/internal/text/tokenizer"
)

var benchFile = flag.String("tokenizer", "", "a tokenizer.json to benchmark instead of a made-up vocabulary")

// benchTokens returns 248,000 tokens, of which one in twenty is not plain.
func benchTokens() testTokens {
	var texts []string
	if *benchFile != "" {
		tok := must(tokenizer.New(must(tokenizer.ParseJSON(must(os.ReadFile(*benchFile)), nil))))
		for id := range int32(tok.Len()) {
			texts = append(texts, string(tok.Bytes(id)))
		}
		return newTestTokens(texts)
	}
	rng := rand.New(rand.NewPCG(1, 1))
	alphabets := [][]rune{[]rune("etaoinshrdlucmfwypvbgk _"), []rune("的一是不了人我在оеаинт"), []rune("\"\\\n\t<>{}(),:; a")}
	for seen := map[string]bool{}; len(texts) < 248000-int(emptyToken)-1; {
		alphabet, text := alphabets[rng.IntN(2)], make([]rune, 2+rng.IntN(6))
		if rng.IntN(20) == 0 {
			alphabet = alphabets[2]
		}
		for i := range text {
			text[i] = alphabet[rng.IntN(len(alphabet))]
		}
		if !seen[string(text)] {
			seen[string(text)], texts = true, append(texts, string(text))
		}
	}
	return newTestTokens(texts)
}

// longestFirst cuts a text into the longest tokens.
func longestFirst(tokens testTokens, text string) (ids []int32) {
	byText := map[string]int32{}
	for id, token := range tokens {
		byText[string(token)] = int32(id)
	}
	for n := len(text); text != ""; n-- {
		if id, ok := byText[text[:n]]; ok {
			ids, text = append(ids, id), text[n:]
			n = len(text) + 1
		}
	}
	return ids
}

const benchTool = `{"type":"object","properties":{
	"path":{"type":"string","minLength":1},"title":{"type":"string","maxLength":200},"mode":{"enum":["create","append"]},
	"line":{"type":"integer","minimum":0,"maximum":9007199254740991},"when":{"type":"string","format":"date-time"},
	"slug":{"type":"string","pattern":"^[a-z0-9-]+$"},"tags":{"type":"array","items":{"type":"string"}},"content":{"type":"string"}},
	"required":["path","content"],"additionalProperties":false}`

// BenchmarkToolCall starts each call from nothing: 30 schemas are compiled and every mask is cold.
func BenchmarkToolCall(b *testing.B) {
	tokens := benchTokens()
	b.Run("vocabulary", func(b *testing.B) {
		for b.Loop() {
			tokens.vocabulary()
		}
	})
	vocabulary, schema := tokens.vocabulary(), must(jsonv.Parse(benchTool))
	arguments := must(jsonv.Parse(`{"path":"src/server/main.go","title":"Handle a request that arrives while the model is loading",
		"mode":"create","line":120,"when":"2025-03-14T09:26:53Z","slug":"wait-for-the-model","tags":["server","start"],
		"content":"func wait(w http.ResponseWriter) {\n\tif !ready.Load() {\n\t\thttp.Error(w, \"loading\", 503)\n\t}\n}\n"}`))
	tagged := ""
	for _, m := range arguments.Members() {
		value := m.Value.Str()
		if m.Value.Kind() != jsonv.String {
			value = m.Value.String()
		}
		tagged += xmlTags.Open + m.Key + xmlTags.AfterKey + value + xmlTags.Close
	}
	for _, syntax := range []string{"json", "tags"} {
		text, compile := string(arguments.Append(nil, jsonv.Python)), Schema
		if syntax == "tags" {
			text = tagged + xmlTags.End
			compile = func(schema jsonv.Value, opts Options) (Rule, []string, error) {
				return Parameters(schema, xmlTags, opts)
			}
		}
		ids := longestFirst(tokens, "I will write it.\n<tool_call>\ntool17\n"+text+"\n</tool_call>")
		start := func() *Matcher {
			var tools []Rule
			for i := range 30 {
				rule, _, err := compile(schema, Options{Strict: true})
				tools = append(tools, Sequence(Literal(fmt.Sprintf("\ntool%d\n", i)), must(rule, err)))
			}
			call := Sequence(TextUntil("<tool_call>"), Choice(tools...), Literal("\n</tool_call>"))
			m := must(New(Sequence(Repeat(call, 0, Unbounded), TextWithout("<tool_call>")), vocabulary)).Matcher()
			m.Mask()
			return m
		}
		b.Run(syntax+"/first-token", func(b *testing.B) {
			for b.Loop() {
				start()
			}
		})
		b.Run(syntax+"/call", func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				m := start()
				b.StartTimer()
				for _, id := range ids {
					m.Mask()
					must(0, m.Accept(id))
				}
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*len(ids)), "µs/token")
		})
	}
}
