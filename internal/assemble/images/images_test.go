package images

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"github.com/idem-llm/idem/internal/base/picture"
	"github.com/idem-llm/idem/internal/model/vision"
)

type recorded struct {
	From, To [2]int
	Longest  int
	Split    bool
	Digest   string
}

func cases(t *testing.T, name string) (all []recorded) {
	text, err := os.ReadFile("testdata/" + name)
	if err == nil {
		err = json.Unmarshal(text, &all)
	}
	if len(all) == 0 {
		t.Fatal("no cases:", err)
	}
	return all
}

func TestSizesByAreaEqualTransformers(t *testing.T) {
	n := vision.Network{Patch: 16, Merge: 2, Sizing: vision.ByArea{Least: 1 << 16, Most: 1 << 20}}
	for _, c := range cases(t, "areas.json") {
		l, err := n.Layout(vision.Size{Width: c.From[0], Height: c.From[1]})
		if err != nil || l.Tile != (vision.Size{Width: c.To[0], Height: c.To[1]}) {
			t.Errorf("%+v: got %v, %v", c, l.Tile, err)
		}
	}
}

func TestTilesEqualTransformers(t *testing.T) {
	for _, c := range cases(t, "tilings.json") {
		p := &picture.RGB{Width: c.From[0], Height: c.From[1], Pix: make([]byte, 3*c.From[0]*c.From[1])}
		for i := range p.Pix {
			x, y := i/3%p.Width, i/3/p.Width
			p.Pix[i] = byte(x*y + 7*x + 13*y + 85*(i%3))
		}
		n := vision.Network{Patch: 16, Merge: 2, Sizing: vision.ByTiles{Longest: c.Longest, Side: 32, Split: c.Split}}
		l, err := n.Layout(vision.Size{Width: p.Width, Height: p.Height})
		if err != nil {
			t.Fatal(err)
		}
		h := sha256.New()
		for tile := range l.Cut(p) {
			h.Write(tile.Pix)
		}
		if got := fmt.Sprintf("%.8x", h.Sum(nil)); got != c.Digest || l.Tiles() != c.To[0]*c.To[1]+1 {
			t.Errorf("%+v: got %s in %d tiles", c, got, l.Tiles())
		}
	}
}
