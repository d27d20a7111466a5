package tokenizer

import (
	"errors"
	"fmt"
	"slices"
)

// Frames say which tokens an embedder or a reranker expects around one text, and around a pair.
type Frames struct{ Single, Pair Frame }

// Frame is a post-processor's template.
type Frame []FramePart

// FramePart is some fixed tokens, or the place of a text.
type FramePart struct {
	Tokens []int32
	Text   int   // 1 or 2 for the first or second text, else 0
	Type   uint8 // of its tokens
}

// Added returns the number of fixed tokens.
func (f Frame) Added() (n int) {
	for _, part := range f {
		n += len(part.Tokens)
	}
	return n
}

// Fill returns the tokens of the frame around one text or two, and their types.
func (f Frame) Fill(first, second []int32) (tokens []int32, types []uint8) {
	n := f.Added() + len(first) + len(second)
	tokens, types = make([]int32, 0, n), make([]uint8, 0, n)
	for _, part := range f {
		tokens = append(tokens, [...][]int32{part.Tokens, first, second}[part.Text]...)
		for len(types) < len(tokens) {
			types = append(types, part.Type)
		}
	}
	return tokens, types
}

// Cut shortens the texts from their ends, so that the filled frame has at most limit tokens, which is more than
// Added. It follows Hugging Face's "longest first": the shorter text loses nothing while it takes at most half.
func (f Frame) Cut(limit int, first, second []int32) ([]int32, []int32) {
	room := limit - f.Added()
	if len(first)+len(second) <= room {
		return first, second
	}
	shorter := min(len(first), len(second), room/2)
	if len(first) > len(second) {
		return first[:room-shorter], second[:shorter]
	}
	return first[:shorter], second[:room-shorter]
}

// CutFilled shortens a sequence to limit tokens. If it ends as the frame does, it still does afterwards.
func (f Frame) CutFilled(limit int, tokens []int32) []int32 {
	if len(tokens) <= limit {
		return tokens
	}
	end := f[len(f)-1].Tokens
	if !slices.Equal(tokens[len(tokens)-len(end):], end) {
		end = nil
	}
	return slices.Concat(tokens[:limit-len(end)], end)
}

// check makes sure that the frame has each of so many texts once, and only tokens of the vocabulary.
func (f Frame) check(texts, vocab int) error {
	var places []int
	for _, part := range f {
		if part.Text != 0 {
			places = append(places, part.Text)
		}
		if slices.ContainsFunc(part.Tokens, func(id int32) bool { return id < 0 || int(id) >= vocab }) {
			return errors.New("the post-processor adds a token that is outside the vocabulary")
		}
	}
	slices.Sort(places)
	if !slices.Equal(places, []int{1, 2}[:texts]) {
		return errors.New("unsupported post-processor template: it must have each text once")
	}
	return nil
}

// Frames returns those of a tokenizer from ParseFramedJSON, else nil. The caller must not change them.
func (t *Tokenizer) Frames() *Frames { return t.frames }

// templateItem is one of TemplateProcessing.
type templateItem struct {
	SpecialToken, Sequence *struct {
		ID   string
		Type uint8 `json:"type_id"`
	}
}

func (s *stage) frame(items []templateItem) (frame Frame, err error) {
	for _, item := range items {
		switch token, text := item.SpecialToken, item.Sequence; {
		case token != nil && len(s.SpecialTokens[token.ID].IDs) > 0:
			frame = append(frame, FramePart{Tokens: s.SpecialTokens[token.ID].IDs, Type: token.Type})
		case text != nil && (text.ID == "A" || text.ID == "B"):
			frame = append(frame, FramePart{Text: 1 + int(text.ID[0]-'A'), Type: text.Type})
		default:
			return nil, errors.New("the post-processor's template has an item that is neither a text nor one of its tokens")
		}
	}
	return frame, nil
}

// bertFrames are those of BertProcessing, which lists each of its two tokens as a spelling and an id.
func (s *stage) bertFrames() (*Frames, error) {
	cls, hasCLS := s.CLS[1].(float64)
	sep, hasSEP := s.SEP[1].(float64)
	if !hasCLS || !hasSEP {
		return nil, errors.New("the post-processor lacks the id of cls or sep")
	}
	end := []int32{int32(sep)}
	pair := Frame{{Tokens: []int32{int32(cls)}}, {Text: 1}, {Tokens: end}, {Text: 2, Type: 1}, {Tokens: end, Type: 1}}
	return &Frames{Single: pair[:3], Pair: pair}, nil
}

func describeFrames(spec *Spec, processors []*stage) (err error) {
	// ByteLevel only adjusts offsets.
	processors = slices.DeleteFunc(processors, func(p *stage) bool { return p.Type == "ByteLevel" })
	frames := &Frames{Single: Frame{{Text: 1}}, Pair: Frame{{Text: 1}, {Text: 2, Type: 1}}}
	switch kind := kinds(processors); kind {
	case "none":
	case "BertProcessing":
		frames, err = processors[0].bertFrames()
	case "TemplateProcessing":
		p := processors[0]
		frames.Single, err = p.frame(p.Single)
		if err == nil {
			frames.Pair, err = p.frame(p.Pair)
		}
	default:
		err = fmt.Errorf("unsupported post-processor %q", kind)
	}
	if err != nil {
		return err
	}
	spec.Frames = frames
	if err := frames.Single.check(1, len(spec.Tokens)); err != nil {
		return err
	}
	return frames.Pair.check(2, len(spec.Tokens))
}
