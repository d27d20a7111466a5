package draft_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/idem-llm/idem/internal/engine/draft"
)

func randomTokens(seed uint64, n int, values int32) []int32 {
	random := rand.New(rand.NewPCG(seed, 0))
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = random.Int32N(values)
	}
	return tokens
}

func TestLookupGuesses(t *testing.T) {
	for name, c := range map[string]struct {
		history, want []int32
		match         int
	}{
		"one token":           {[]int32{1}, nil, 0},
		"one token in common": {[]int32{1, 2, 3, 1}, []int32{2, 3, 1}, 1},
		"nothing in common":   {[]int32{1, 2, 3}, nil, 0},
		"a pair":              {[]int32{1, 2, 3, 4, 5, 1, 2}, []int32{3, 4, 5}, 2},
		"the longer match":    {[]int32{0, 1, 2, 3, 4, 5, 1, 2, 6, 0, 1, 2}, []int32{3, 4, 5}, 3},
		"the later of equals": {[]int32{1, 2, 3, 1, 2, 4, 5, 6, 1, 2}, []int32{4, 5, 6}, 2},
		"a short period":      {[]int32{7, 8, 7, 8}, []int32{7, 8, 7}, 2},
	} {
		if got, match := new(draft.Lookup).Guess(nil, c.history, 3); !slices.Equal(got, c.want) || match != c.match {
			t.Errorf("%s: got %v after a match of %d, want %v after %d", name, got, match, c.want, c.match)
		}
	}
}

func TestLookupDependsOnlyOnTheHistory(t *testing.T) {
	text := randomTokens(1, 300, 5)
	text = slices.Concat(text, text[:100], text[103:200], []int32{9}, text[200:])
	var fed draft.Lookup
	for end := 1; end <= len(text); end += 1 + end%3 {
		got, gotMatch := fed.Guess(nil, text[:end], 8)
		want, wantMatch := new(draft.Lookup).Guess(nil, text[:end], 8)
		if !slices.Equal(got, want) || gotMatch != wantMatch {
			t.Fatalf("after %d tokens: %v (%d) when fed in steps, %v (%d) at once", end, got, gotMatch, want, wantMatch)
		}
	}
}

func TestLookupTakesUpACopyAfterAnEdit(t *testing.T) {
	// The filler holds each pair of the file's tokens many times, and later than the file does.
	file, filler := randomTokens(2, 200, 40), randomTokens(3, 100_000, 40)
	for i := 90; i < 130; i++ {
		file[i] = int32(i - 90)
	}
	for name, c := range map[string]struct{ added, removed int }{
		"replaced": {1, 1}, "inserted": {9, 0}, "deleted": {0, 7}, "rewritten": {5, 12},
	} {
		rest := file[100+c.removed:]
		history := slices.Concat(file, filler, file[:100], slices.Repeat([]int32{50}, c.added), rest[:1])
		if got, _ := new(draft.Lookup).Guess(nil, history, 15); !slices.Equal(got, rest[1:16]) {
			t.Errorf("%s: one token after the edit got %v, want %v", name, got, rest[1:16])
		}
	}
}

func BenchmarkLookupStep(b *testing.B) {
	const depth = 100_000
	text := randomTokens(4, depth+b.N, 300)
	var l draft.Lookup
	guess, _ := l.Guess(nil, text[:depth], 15)
	b.ResetTimer()
	for i := range b.N {
		guess, _ = l.Guess(guess[:0], text[:depth+i], 15)
	}
}

func BenchmarkLookupIndex(b *testing.B) {
	text := randomTokens(4, 100_000, 300)
	for b.Loop() {
		new(draft.Lookup).Guess(nil, text, 15)
	}
}
