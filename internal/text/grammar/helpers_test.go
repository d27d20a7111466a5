package grammar

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/dlclark/regexp2/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/idem-llm/idem/internal/base/jsonv"
)

// testTokens has the 256 bytes first, then an end token, a control token and an empty row.
type testTokens [][]byte

const (
	endToken int32 = 256 + iota
	controlToken
	emptyToken
)

func (t testTokens) Bytes(id int32) []byte   { return t[id] }
func (t testTokens) IsControl(id int32) bool { return id == endToken || id == controlToken }

func newTestTokens(texts []string) (tokens testTokens) {
	for b := range 256 {
		tokens = append(tokens, []byte{byte(b)})
	}
	for _, text := range append([]string{"<|end|>", "<|start|>", ""}, texts...) {
		tokens = append(tokens, []byte(text))
	}
	return tokens
}

func (t testTokens) vocabulary() *Vocabulary { return NewVocabulary(t, len(t), []int32{endToken}) }

var (
	smallTokens = newTestTokens([]string{
		"a", "ab", "ab", "abab", "abc", " the", "red", "true", "null", "id", "12", "00", "500", ".5", "-0", "é", "世界", "😀",
		"\xe4\xb8", "\x96a", "\xf0\x9f", `\u`, `\ud8`, `\ud83d`, `\ude0`, `\n`, `\"`, `{"`, `":`, `": "`, `",`, `", "`, `"}`,
		`"]`, `a"`, `."`, "}}", "]}", "[]", "{}", ", ", "\n  ", ",\n", "1 A", "@a.", "://", "::", "<call>", "call", "<ca", "ll>{",
		">\n", "\n</", "parameter", "\n</parameter>\n", "\n</parameter>\n</function>", "STOP", "OPx",
		strings.Repeat("a", plainLength-1), strings.Repeat("a", plainLength), strings.Repeat("a", plainLength+1),
	})
	smallVocabulary = smallTokens.vocabulary()
)

func matcher(rule Rule) *Matcher { return must(New(rule, smallVocabulary)).Matcher() }

func allows(mask []uint64, token int32) bool { return mask == nil || bitset(mask).has(token) }

func matches(rule Rule, text string) bool { return completes(matcher(rule), text) }

func completes(m *Matcher, text string) bool {
	for _, b := range []byte(text) {
		if m.Accept(int32(b)) != nil {
			return false
		}
	}
	return m.state.canEnd
}

// feed passes a text through the masks, cut into tokens at random.
func feed(t *testing.T, rng *rand.Rand, m *Matcher, text string) {
	t.Helper()
	for rest := []byte(text); len(rest) > 0; {
		var fitting []int32
		for id, token := range smallTokens {
			if len(token) > 0 && bytes.HasPrefix(rest, token) {
				fitting = append(fitting, int32(id))
			}
		}
		id := fitting[rng.IntN(len(fitting))]
		if !allows(m.Mask(), id) || m.Accept(id) != nil {
			t.Fatalf("%q is refused at %q", text, rest)
		}
		rest = rest[len(smallTokens[id]):]
	}
	if !allows(m.Mask(), endToken) {
		t.Fatalf("%q may not end", text)
	}
}

// wander writes allowed tokens at random. It checks that there always is one
// and, if thorough, that the mask holds exactly those that Accept takes.
func wander(t *testing.T, rng *rand.Rand, m *Matcher, thorough bool) (text string, ended bool) {
	t.Helper()
	for range 400 {
		var allowed, closers []int32
		mask := m.Mask()
		for id := range int32(len(smallTokens)) {
			if thorough && allows(mask, id) != (m.Clone().Accept(id) == nil) {
				t.Fatalf("after %q, Mask and Accept disagree on %q", text, smallTokens[id])
			}
			if allows(mask, id) {
				allowed = append(allowed, id)
				if id == endToken || bytes.ContainsAny(smallTokens[id], `"]}@.:>`) {
					closers = append(closers, id)
				}
			}
		}
		if len(allowed) == 0 {
			t.Fatalf("dead end after %q", text)
		}
		if len(closers) > 0 && rng.IntN(6) == 0 {
			allowed = closers
		}
		id := allowed[rng.IntN(len(allowed))]
		must(0, m.Accept(id))
		if id == endToken {
			return text, true
		}
		text += string(smallTokens[id])
	}
	return text, false
}

func strictSchema(schema string) Rule {
	rule, _, err := Schema(must(jsonv.Parse(schema)), Options{Strict: true})
	return must(rule, err)
}

type schemaCase struct {
	Name           string
	Schema         json.RawMessage
	Valid, Invalid []json.RawMessage
}

func schemaCases() (cases []schemaCase) {
	for line := range bytes.Lines(must(os.ReadFile("testdata/schemas.jsonl"))) {
		var c schemaCase
		must(0, json.Unmarshal(line, &c))
		cases = append(cases, c)
	}
	return cases
}

// judge returns an independent validator.
func judge(schema string) func(text string) error {
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	compiler.UseLoader(jsonschema.SchemeURLLoader{})
	compiler.UseRegexpEngine(func(pattern string) (jsonschema.Regexp, error) {
		if re, err := regexp.Compile(pattern); err == nil && !strings.Contains(pattern, `\s`) {
			return re, nil
		}
		return compileECMAScript(pattern)
	})
	must(0, compiler.AddResource("urn:test", must(jsonschema.UnmarshalJSON(strings.NewReader(schema)))))
	compiled := must(compiler.Compile("urn:test"))
	return func(text string) error {
		value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
		if err != nil {
			return err
		}
		return compiled.Validate(value)
	}
}

type ecmaScript struct{ *regexp2.Regexp }

func compileECMAScript(pattern string) (ecmaScript, error) {
	re, err := regexp2.Compile(pattern, regexp2.ECMAScript)
	return ecmaScript{re}, err
}

func (e ecmaScript) MatchString(text string) bool { return must(e.Regexp.MatchString(text)) }
