// Package infill lays out prompts that ask a model for the text between a prefix and a suffix.
package infill

import (
	"slices"
	"strings"
	"unicode"

	"github.com/idem-llm/idem/internal/text/tokenizer"
)

const (
	none = -1
	// window is llama-server's default batch, to which it cuts the text around the cursor.
	window = 2048
	// usualAnswer is the room that other files leave to an answer without a limit.
	usualAnswer = 128
)

// Markers are a vocabulary's tokens for filling in the middle.
type Markers struct {
	tokenizer              *tokenizer.Tokenizer
	prefix, suffix, middle int32
	repository, file       int32 // or none
	// Ends are the tokens with which a model may end the middle, besides those that end a chat's answer.
	Ends []int32
}

// Find returns nil for a vocabulary that has no such tokens.
func Find(t *tokenizer.Tokenizer) *Markers {
	find := func(spellings ...string) int32 {
		for _, spelling := range spellings {
			if id, ok := t.Lookup(spelling); ok {
				return id
			}
		}
		return none
	}
	m := &Markers{
		tokenizer:  t,
		prefix:     find("<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<｜fim▁begin｜>"),
		suffix:     find("<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<｜fim▁hole｜>"),
		middle:     find("<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<｜fim▁end｜>"),
		repository: find("<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<reponame>"),
		file:       find("<|file_sep|>"),
	}
	if min(m.prefix, m.suffix, m.middle) == none {
		return nil
	}
	ends := []int32{m.repository, m.file, find("<|fim_pad|>", "<fim-pad>", "<fim_pad>"), find("<|endoftext|>", "<|end_of_text|>")}
	m.Ends = slices.DeleteFunc(ends, func(id int32) bool { return id == none })
	return m
}

// File is a piece of another file.
type File struct{ Name, Text string }

// Request is the text around a cursor. Typed follows Prefix.
type Request struct {
	Prefix, Typed, Suffix string
	// Project asks for llama-server's layout, with Files, cut to a context and an answer's limit, which may be 0.
	Project         bool
	Files           []File
	Context, Answer int
}

// Prompt is a request's tokens.
type Prompt struct {
	Tokens []int32
	// Stable are the positions up to which the next keystroke's prompt is likely to be the same.
	Stable []int
	Cut    bool
}

// Layout puts first what changes least: other files, the prefix, what is being typed, and then the suffix.
func (m *Markers) Layout(r *Request) Prompt {
	var p Prompt
	prefix, typed, suffix := m.encode(r.Prefix), m.encode(r.Typed), m.encode(r.Suffix)
	if r.Project {
		files, width := m.files(r.Files), min(window, r.Context/2)
		answer := usualAnswer
		if r.Answer > 0 {
			answer = r.Answer
		}
		whole := len(files) + len(prefix) + len(suffix)
		p.Tokens = last(files, r.Context-width-2*min(answer, r.Context/8))
		prefix = last(prefix, width/4*3)
		suffix = suffix[:min(len(suffix), max(width/4-2-len(typed), 0))]
		p.Cut = len(p.Tokens)+len(prefix)+len(suffix) < whole
	}
	start := len(p.Tokens)
	p.Tokens = slices.Concat(p.Tokens, m.tokenizer.Encode("", tokenizer.Options{AddBOS: true}), []int32{m.prefix}, prefix, typed)
	line := len(p.Tokens)
	for line > start && !slices.Contains(m.tokenizer.Bytes(p.Tokens[line-1]), '\n') {
		line--
	}
	// The next key may join the last token, or change several of its line.
	p.Stable = []int{start, line - 1, len(p.Tokens) - 1}
	p.Tokens = slices.Concat(p.Tokens, []int32{m.suffix}, suffix, []int32{m.middle})
	return p
}

func last(tokens []int32, most int) []int32 {
	return tokens[len(tokens)-min(len(tokens), max(most, 0)):]
}

// files lays out other files, and opens the one with the cursor. The fixed names are llama-server's.
func (m *Markers) files(files []File) (tokens []int32) {
	open := func(marker int32, name string) {
		if marker != none {
			tokens = append(append(tokens, marker), m.encode(name+"\n")...)
		}
	}
	open(m.repository, "myproject")
	for _, f := range files {
		open(m.file, f.Name)
		if m.file == none {
			tokens = append(tokens, m.encode("\n\n--- snippet ---\n\n")...)
		}
		tokens = append(tokens, m.encode(f.Text)...)
	}
	open(m.file, "filename")
	return tokens
}

// encode keeps a marker that the text spells as text, even where the vocabulary does not call it a control token.
func (m *Markers) encode(text string) []int32 {
	var breaks []int
	for _, id := range append([]int32{m.prefix, m.suffix, m.middle}, m.Ends...) {
		spelling := string(m.tokenizer.Bytes(id))
		inside := strings.IndexFunc(spelling, unicode.IsLetter)
		for at := 0; !m.tokenizer.IsControl(id); {
			i := strings.Index(text[at:], spelling)
			if i < 0 {
				break
			}
			at += i + inside
			breaks = append(breaks, at)
		}
	}
	slices.Sort(breaks)
	return m.tokenizer.Encode(text, tokenizer.Options{Breaks: breaks})
}
