package ryzen

import (
	"fmt"
	"strings"
)

const (
	// headerBytes is the size of an anchor: the epsilon as a bfloat16, then zeros. It opens each norm.
	headerBytes = 64
	// spacerBytes lie between gate/up and down, and hold no weight.
	spacerBytes = 64
	// markerWord is repeated once for each head in every block of a 1.9 file.
	markerWord = "\x00\x00\x7f\xff"
)

// variant is what a geometry leaves open about a block.
type variant struct {
	group  int
	gains  bool // it has the per-head norms, and so four headers
	marked bool // 1.9: it has the marker, and q comes before k
	// gainsBeforeMarker is from 0 to 2. No real pack has shown which, so the anchors decide.
	gainsBeforeMarker int
}

// variants lists all that a file with such groups might be.
func variants(group int) []variant {
	return []variant{
		{group, false, false, 0}, {group, false, true, 0},
		{group, true, false, 0}, {group, true, true, 2}, {group, true, true, 1}, {group, true, true, 0},
	}
}

// layout holds the offsets within each of the Token file's equal blocks. The input norm is at 0.
type layout struct {
	geometry
	variant
	q, k, v, kNorm, qNorm, marker, o, postNorm, gateUp, spacer, down, stride int
}

func normBytes(gains int) int { return headerBytes + 2*gains }

func newLayout(g geometry, v variant) layout {
	l := layout{geometry: g, variant: v, stride: normBytes(g.width)}
	place := func(offset *int, size int) { *offset, l.stride = l.stride, l.stride+size }
	plain := plainTiling(v.group)
	if v.marked {
		place(&l.q, plain.matrixBytes(g.queries(), g.width))
		place(&l.k, plain.matrixBytes(g.keys(), g.width))
	} else {
		place(&l.k, plain.matrixBytes(g.keys(), g.width))
		place(&l.q, plain.matrixBytes(g.queries(), g.width))
	}
	place(&l.v, plain.matrixBytes(g.keys(), g.width))
	for i, norm := range []*int{&l.kNorm, &l.qNorm, nil} {
		if v.marked && i == v.gainsBeforeMarker {
			place(&l.marker, len(markerWord)*g.heads)
		}
		if v.gains && norm != nil {
			place(norm, normBytes(g.headDim))
		}
	}
	place(&l.o, plain.matrixBytes(g.width, g.queries()))
	place(&l.postNorm, normBytes(g.width))
	place(&l.gateUp, pairTiling(v.group).matrixBytes(g.hidden, g.width))
	place(&l.spacer, spacerBytes)
	place(&l.down, plain.matrixBytes(g.width, g.hidden))
	return l
}

// innerHeaders lists a block's headers after the one at 0.
func (l layout) innerHeaders() []int {
	if l.gains {
		return []int{l.kNorm, l.qNorm, l.postNorm}
	}
	return []int{l.postNorm}
}

// tail is the offset of the final norm, and head that of what follows it.
func (l layout) tail() int { return l.layers * l.stride }
func (l layout) head() int { return l.tail() + normBytes(l.width) }

// anchors lists the offset of every header in the file.
func (l layout) anchors() (offsets []int) {
	for block := 0; block < l.tail(); block += l.stride {
		offsets = append(offsets, block)
		for _, inner := range l.innerHeaders() {
			offsets = append(offsets, block+inner)
		}
	}
	return append(offsets, l.tail())
}

// String lists the sections of a block.
func (l layout) String() string {
	var parts []string
	for i, offset := range []int{l.q, l.k, l.v, l.kNorm, l.qNorm, l.marker, l.o, l.postNorm, l.gateUp, l.down} {
		if offset > 0 {
			name := [...]string{"q", "k", "v", "k norm", "q norm", "marker", "o", "post-attention norm", "gate/up", "down"}[i]
			parts = append(parts, fmt.Sprint(name, " ", offset))
		}
	}
	return strings.Join(parts, ", ")
}

// measured are the shapes whose offsets others have published from real packs. The vocabulary moves none.
var measured = map[geometry]string{
	{896, 14, 2, 64, 4864, 24, 0}:    "Qwen2.5-0.5B",
	{1536, 12, 2, 128, 8960, 28, 0}:  "Qwen2.5-1.5B",
	{2048, 16, 2, 128, 11008, 36, 0}: "Qwen2.5-3B",
	{3584, 28, 4, 128, 18944, 28, 0}: "Qwen2.5-7B",
	{2048, 16, 8, 128, 6144, 28, 0}:  "Qwen3-1.7B",
	{2560, 32, 8, 128, 9728, 36, 0}:  "Qwen3-4B",
	{4096, 32, 8, 128, 12288, 36, 0}: "Qwen3-8B",
	{2048, 32, 8, 64, 8192, 16, 0}:   "Llama-3.2-1B",
	{3072, 24, 8, 128, 8192, 28, 0}:  "Llama-3.2-3B",
	{4096, 32, 8, 128, 14336, 32, 0}: "Mistral-7B",
	{3072, 32, 32, 96, 8192, 32, 0}:  "Phi-3.5-mini",
	{576, 9, 3, 64, 1536, 30, 0}:     "SmolLM2-135M",
}

// measuredAs names the model that has this shape, if there is one.
func (g geometry) measuredAs() string {
	g.vocab = 0
	return measured[g]
}
