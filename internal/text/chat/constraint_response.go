package chat

import (
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/idem-llm/idem/internal/base/jsonv"
	"github.com/idem-llm/idem/internal/text/grammar"
	"github.com/idem-llm/idem/internal/text/tokenizer"
)

// ResponseKind is the shape that an answer must have.
type ResponseKind uint8

// The kinds of ResponseFormat.
const (
	ResponseText ResponseKind = iota
	ResponseJSONObject
	ResponseJSONSchema
	ResponseRegex
	ResponseChoice
)

// ResponseFormat constrains the answer, but not the reasoning before it.
type ResponseFormat struct {
	Kind    ResponseKind
	Schema  jsonv.Value // for ResponseJSONSchema
	Strict  bool        // refuse a schema that cannot be enforced in full
	Regex   string      // for ResponseRegex: ECMAScript, which the whole answer matches
	Choices []string    // for ResponseChoice: the answer is one of them
}

func (f ResponseFormat) isJSON() bool {
	return f.Kind == ResponseJSONObject || f.Kind == ResponseJSONSchema
}

// rule returns the grammar of an answer, and notes on what it leaves unenforced. continues says that the
// answer follows other text, and so JSON may start with white space. No answer may match the patterns of reserved.
func (f ResponseFormat) rule(continues bool, reserved ...string) (rule grammar.Rule, notes []string, err error) {
	switch f.Kind {
	case ResponseJSONObject:
		rule = grammar.Object()
	case ResponseJSONSchema:
		rule, notes, err = grammar.Schema(f.Schema, grammar.Options{Strict: f.Strict})
		if err != nil {
			return nil, nil, refuse("response_format", "the strict response format is refused: %v", err)
		}
	case ResponseRegex:
		rule, err = grammar.Regex(f.Regex, reserved...)
		if err != nil {
			return nil, nil, refuse("response_format", "the regular expression cannot be enforced: %v", err)
		}
	case ResponseChoice:
		if len(f.Choices) == 0 || slices.ContainsFunc(f.Choices, func(s string) bool { return !utf8.ValidString(s) }) {
			return nil, nil, refuse("response_format", "the choices must be one or more texts in UTF-8")
		}
		for _, pattern := range reserved {
			if i := slices.IndexFunc(f.Choices, regexp.MustCompile(pattern).MatchString); i >= 0 {
				return nil, nil, refuse("response_format", "the choice %.100q starts with a tag or a line break, as no answer can", f.Choices[i])
			}
		}
		rule = grammar.Literal(f.Choices...)
	default:
		return nil, nil, refuse("response_format", "%d is not a kind of response format", f.Kind)
	}
	if continues && f.isJSON() {
		rule = grammar.Sequence(grammar.Space(), rule)
	}
	for i, note := range notes {
		notes[i] = "response format: " + note
	}
	return rule, notes, nil
}

func (t *Turn) responseRule(format ResponseFormat) (grammar.Rule, error) {
	// The parser takes these for something else, and what it left of the answer would not match.
	var reserved []string
	startsWith := func(tag string) string { return `^[ \t\r\n]*` + regexp.QuoteMeta(tag) }
	if t.thinking != thinkingOver {
		reserved = append(reserved, `^[\r\n]`, startsWith(t.reply.format.think.open))
	}
	if len(t.reply.tools) > 0 {
		for _, form := range t.reply.format.calls.forms {
			reserved = append(reserved, startsWith(strings.TrimPrefix(form.opening, "\n")))
		}
	}
	rule, notes, err := format.rule(t.prefix != "", reserved...)
	for _, note := range notes {
		t.notef("%s", note)
	}
	return rule, err
}

// RawCodec constrains completions of raw prompts, which need no template. It is safe for concurrent use.
type RawCodec struct {
	vocabulary func() *grammar.Vocabulary // not a Codec's, since no control token is text in a raw completion
}

// NewRawCodec is NewCodec without a template. It does no work until a completion is constrained.
func NewRawCodec(tok *tokenizer.Tokenizer, rows int, stops []int32) *RawCodec {
	return &RawCodec{sync.OnceValue(func() *grammar.Vocabulary { return grammar.NewVocabulary(tok, rows, stops) })}
}

// RawTurn is the response format of a raw completion, ready for any number of replies.
type RawTurn struct {
	Notes   []string // for the log
	grammar *grammar.Grammar
}

// Prepare checks that a format can be enforced. Its error is always a *RequestError.
func (c *RawCodec) Prepare(format ResponseFormat) (*RawTurn, error) {
	if format.Kind == ResponseText {
		return &RawTurn{}, nil
	}
	rule, notes, err := format.rule(true)
	if err != nil {
		return nil, err
	}
	g, err := grammar.New(rule, c.vocabulary())
	if err != nil {
		return nil, refuse("response_format", "%v", err)
	}
	return &RawTurn{notes, g}, nil
}

// NewConstraint returns the constraint for one reply, or nil if the reply is free.
func (t *RawTurn) NewConstraint() Constraint {
	if t.grammar == nil {
		return nil
	}
	return t.grammar.Matcher()
}

// GrammarBytes is the memory that the constraints may come to hold, for all replies together.
func (t *RawTurn) GrammarBytes() int64 {
	if t.grammar == nil {
		return 0
	}
	return t.grammar.Bytes()
}
