package nn

import (
	"slices"

	"github.com/idem-llm/idem/internal/backend"
)

// Streams is a residual of several vectors end to end. In place of a norm, each block reads a learned
// mix of them, and its output is added to each with a weight of its own.
type Streams struct {
	Count, Rank int
	NGrams      *NGrams // or nil
}

func (s *Streams) enter(b Builder, layer int, x backend.Value) backend.Value {
	if layer == 0 {
		x = s.spread(b, x)
	}
	if s.NGrams != nil && layer == s.NGrams.Layer {
		x = b.add(x, s.NGrams.apply(b, s, x))
	}
	return x
}

func (s *Streams) branch(b Builder, site string, block Block, x backend.Value) backend.Value {
	name := "hc_" + site
	y := s.norm(b, name+"_norm", x)
	low, weights := b.linear(name+"_down", s.Rank, y), b.linear(name+"_inject", s.Count, y)
	doubled := b.scale(2, block.Apply(b, s.mix(b, name, low, y)))
	return b.add(x, b.gate(backend.Sigmoid, s.shrink(b, weights), s.spread(b, doubled)))
}

func (s *Streams) leave(b Builder, x backend.Value) backend.Value {
	return s.collapse(b, "output_hc", x)
}

// collapse mixes the streams for a head.
func (s *Streams) collapse(b Builder, name string, x backend.Value) backend.Value {
	y := s.norm(b, name+"_norm", x)
	return s.mix(b, name, b.linear(name+"_down", s.Rank, y), y)
}

// mix takes the mean of the normalised streams y, gated by what their projection low expands to.
func (s *Streams) mix(b Builder, name string, low, y backend.Value) backend.Value {
	low = b.emit(backend.Activate{In: s.shrink(b, low), Out: b.newValue(s.Rank)})
	gated := b.gate(backend.Sigmoid, b.linear(name+"_up", b.width(y), low), y)
	return b.emit(backend.Mean{In: gated, Out: b.newValue(b.width(y) / s.Count)})
}

func (s *Streams) shrink(b Builder, x backend.Value) backend.Value {
	return b.scale(1/float32(s.Count), x)
}

// spread gives each stream a copy of x.
func (s *Streams) spread(b Builder, x backend.Value) backend.Value {
	return b.concat(slices.Repeat([]backend.Value{x}, s.Count)...)
}

// norm normalises each stream alone.
func (s *Streams) norm(b Builder, name string, x backend.Value) backend.Value {
	width := b.width(x)
	return b.emit(backend.Norm{In: x, Out: b.newValue(width), Gain: b.floats(name+".weight", width), Streams: s.Count, Eps: b.eps})
}

// NGrams adds to the streams what a table holds for the last few tokens.
type NGrams struct {
	Layer   int // that it comes before
	HeadDim int // the width of the table
	Taps    int
	// As in backend.NGram.
	Multipliers, Sizes, Offsets []int64
	End                         int32
}

func (g *NGrams) apply(b Builder, s *Streams, x backend.Value) backend.Value {
	width, rows := b.width(x), int64(0)
	for head, size := range g.Sizes {
		rows = max(rows, g.Offsets[head]+size)
	}
	var table []*backend.Matrix
	if b.err == nil {
		table, b.err = b.weights.Table("per_layer_token_embd.weight", int(rows), g.HeadDim)
	}
	found := b.emit(backend.NGram{
		Out: b.newValue(len(g.Sizes) * g.HeadDim), Table: table, Multipliers: g.Multipliers, Sizes: g.Sizes, Offsets: g.Offsets, End: g.End,
	})
	key, value := b.linear("ple_key", width, found), b.linear("ple_value", width/s.Count, found)
	fit := b.emit(backend.Affinity{A: s.norm(b, "ple_norm_key", key), B: s.norm(b, "ple_norm_query", x), Out: b.newValue(s.Count)})
	gated := b.gate(backend.Sigmoid, fit, s.spread(b, value))
	return b.add(gated, b.emit(backend.Conv{
		In: s.norm(b, "ple_norm_conv", gated), Out: b.newValue(width),
		Taps: g.Taps, Skip: len(g.Multipliers) - 1, Kernel: b.floats("ple_conv1d.weight", width, g.Taps),
	}))
}
