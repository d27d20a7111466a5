package grammar

// Recogniser follows a text through a rule, with no vocabulary.
type Recogniser struct {
	automaton *automaton
	start, at *state
}

// NewRecogniser returns a recogniser at the start of a text.
func NewRecogniser(rule Rule) *Recogniser {
	a := newAutomaton(readerCacheBytes)
	start := a.start(rule)
	return &Recogniser{a, start, start}
}

// Reset goes back to the start of a text.
func (r *Recogniser) Reset() { r.at = r.start }

// Write takes more of the text, and reports whether it can still come to match.
func (r *Recogniser) Write(text string) bool {
	r.at = r.automaton.read(r.at, text)
	return r.at != nil
}

// Matches reports whether the text so far matches.
func (r *Recogniser) Matches() bool { return r.at != nil && r.at.canEnd }
