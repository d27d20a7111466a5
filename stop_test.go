package idem

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestStopStringsCutAlikeUnderAnySplit(t *testing.T) {
	word := func(most int) *rapid.Generator[string] {
		return rapid.StringOfN(rapid.SampledFrom([]rune("abé")), 1, most, -1)
	}
	rapid.Check(t, func(t *rapid.T) {
		stops := rapid.SliceOfN(word(5), 1, 3).Draw(t, "stops")
		pieces := rapid.SliceOfN(word(4), 0, 12).Draw(t, "pieces")

		text := strings.Join(pieces, "")
		want, wantStop := text, ""
		for end := 1; end <= len(text) && wantStop == ""; end++ {
			for _, stop := range stops {
				if strings.HasSuffix(text[:end], stop) && len(stop) > len(wantStop) {
					want, wantStop = text[:end-len(stop)], stop
				}
			}
		}

		f, got := &stopFinder{stops: stops}, ""
		for i := 0; i < len(pieces) && f.found == ""; i++ {
			got += f.write(pieces[i], false)
		}
		got += f.flush(false)
		if got != want || f.found != wantStop {
			t.Fatalf("got %q ended by %q, want %q ended by %q", got, f.found, want, wantStop)
		}
	})
}
