// Package prose makes seeded filler that looks like what a coding agent reads and writes.
package prose

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// Common words, so that a word is about one token in a real vocabulary.
var (
	nouns = strings.Fields("file test server cache request error value index buffer thread parser client table " +
		"record stream module config token queue worker socket header result path limit branch")
	verbs      = strings.Fields("reads writes opens closes checks returns builds sends drops keeps calls updates skips holds")
	adjectives = strings.Fields("empty new old first last large small shared local missing broken valid slow next")
)

// Writer gives the same text for the same seed and calls, on every machine.
type Writer struct{ random *rand.Rand }

// New returns a writer. Writers of different streams give unrelated text.
func New(seed, stream uint64) *Writer { return &Writer{rand.New(rand.NewPCG(seed, stream))} }

// Text returns sentences of n words in all, a few to the line.
func (w *Writer) Text(n int) string {
	var text strings.Builder
	for sentence := 1; n > 0; sentence++ {
		words := []string{"The", w.pick(adjectives), w.pick(nouns), w.pick(verbs), "the", w.pick(nouns), "and", w.pick(verbs), "it"}
		words = words[:min(n, 6+3*w.random.IntN(2))]
		n -= len(words)
		text.WriteString(strings.Join(words, " "))
		if sentence%3 == 0 {
			text.WriteString(".\n")
		} else {
			text.WriteString(". ")
		}
	}
	return strings.TrimSpace(text.String())
}

// Path returns the name of a source file.
func (w *Writer) Path() string { return fmt.Sprintf("src/%s/%s.go", w.pick(nouns), w.pick(nouns)) }

// Around returns a number from half of n to one and a half times n.
func (w *Writer) Around(n int) int { return (n+1)/2 + w.random.IntN(n+1) }

func (w *Writer) pick(words []string) string { return words[w.random.IntN(len(words))] }
