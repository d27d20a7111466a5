package tokenizer

// Exceeds reports whether the texts have clearly more than limit tokens, and then about how many. It encodes
// them in slices, and no more than it takes to tell, so its memory does not depend on their length. Texts that
// are too short to be worth that never exceed, and slicing may add a few tokens: leave a margin.
func (t *Tokenizer) Exceeds(limit int, special bool, texts ...string) (estimate int, exceeds bool) {
	const sliceBytes, usualBytesPerToken = 16 << 10, 4
	total := 0
	for _, text := range texts {
		total += len(text)
	}
	if total <= max(limit*usualBytesPerToken, sliceBytes) {
		return 0, false
	}
	seen, tokens, cuts := 0, 0, 0
	for _, text := range texts {
		for text != "" {
			slice := text[:min(len(text), sliceBytes)]
			text, seen, cuts = text[len(slice):], seen+len(slice), cuts+1
			tokens += len(t.Encode(slice, Options{Special: special}))
			if tokens-cuts > limit {
				return int(float64(tokens) * float64(total) / float64(seen)), true
			}
		}
	}
	return 0, false
}
