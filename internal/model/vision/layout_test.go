package vision

import (
	"slices"
	"strings"
	"testing"
)

// The sizes are those that transformers gives with the published settings.
func TestLayouts(t *testing.T) {
	qwen := Network{Patch: 16, Merge: 2, Pad: "P", Sizing: ByArea{1 << 16, 1 << 22}}
	smol := Network{Patch: 16, Merge: 4, Pad: "P", Sizing: ByTiles{2048, 512, true}}
	whole := Network{Patch: 16, Merge: 4, Pad: "P", Sizing: ByTiles{2048, 512, false}}
	for _, c := range []struct {
		*Network
		image   Size
		resizes []Size
		tokens  int
	}{
		{&qwen, Size{640, 400}, []Size{{640, 384}}, 240}, // a tie goes to the even number
		{&qwen, Size{100, 37}, []Size{{448, 160}}, 70},
		{&qwen, Size{3840, 2160}, []Size{{2720, 1536}}, 4080},
		{&smol, Size{640, 480}, []Size{{2048, 1536}, {2048, 1536}}, 13 * 64},
		{&smol, Size{37, 100}, []Size{{758, 2048}, {1024, 2048}}, 9 * 64},
		{&smol, Size{9000, 1}, []Size{{2048, 1}, {2048, 512}}, 5 * 64},
		{&whole, Size{640, 480}, []Size{{2048, 1536}, {512, 512}}, 64},
	} {
		l, err := c.Layout(c.image)
		if err != nil || !slices.Equal(l.Resizes, c.resizes) || l.Tokens() != c.tokens || strings.Count(l.Prompt, "P") != c.tokens {
			t.Errorf("%v under %v: %v, %d tokens, %v", c.image, c.Sizing, l.Resizes, l.Tokens(), err)
		}
	}
	for _, image := range []Size{{0, 5}, {201, 1}} {
		if _, err := qwen.Layout(image); err == nil {
			t.Errorf("%v was accepted", image)
		}
	}
}
