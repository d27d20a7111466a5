package tokenizer

import "unicode/utf8"

// Decode returns the text of the tokens, control tokens included. Broken
// characters become U+FFFD. The space that SentencePiece puts before a text is
// kept, since the tokens may continue another text.
func (t *Tokenizer) Decode(ids []int32) string {
	d := t.NewDecoder()
	for _, id := range ids {
		d.held = append(d.held, t.Bytes(id)...)
	}
	return d.Flush()
}

// Decoder turns a stream of tokens into text without splitting a character.
// Its results, joined, equal Decode of the same tokens.
type Decoder struct {
	tokenizer *Tokenizer
	held      []byte
}

// NewDecoder returns a decoder for one stream.
func (t *Tokenizer) NewDecoder() *Decoder { return &Decoder{tokenizer: t} }

// Next returns the characters that this token completes.
func (d *Decoder) Next(id int32) string {
	d.held = append(d.held, d.tokenizer.Bytes(id)...)
	return d.release(false)
}

// Flush ends the stream. It returns U+FFFD if that cuts a character short.
func (d *Decoder) Flush() string { return d.release(true) }

func (d *Decoder) release(all bool) string {
	out, rest := make([]byte, 0, 64), d.held
	for len(rest) > 0 && (all || utf8.FullRune(rest)) {
		r, n := utf8.DecodeRune(rest)
		// A character cut short is one error, however many of its bytes came.
		for r == utf8.RuneError && n < len(rest) && !utf8.FullRune(rest[:n+1]) {
			n++
		}
		out, rest = utf8.AppendRune(out, r), rest[n:]
	}
	d.held = append(d.held[:0], rest...)
	return string(out)
}
