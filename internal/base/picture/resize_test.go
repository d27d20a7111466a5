package picture

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"testing"
)

func pattern(width, height int) *RGB {
	p := newRGB(width, height)
	for i := range p.Pix {
		x, y := i/3%width, i/3/width
		p.Pix[i] = byte(x*y + 7*x + 13*y + 85*(i%3))
	}
	return p
}

func TestResizeEqualsPillow(t *testing.T) {
	var cases []struct {
		From, To [2]int
		Filter   Filter
		Digest   string
	}
	if err := json.Unmarshal(read(t, "resizes.json"), &cases); err != nil || len(cases) == 0 {
		t.Fatal("no cases:", err)
	}
	for _, c := range cases {
		resized := pattern(c.From[0], c.From[1]).Resize(c.To[0], c.To[1], c.Filter)
		if got := fmt.Sprintf("%.8x", sha256.Sum256(resized.Pix)); got != c.Digest {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
