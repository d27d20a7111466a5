package ryzen

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/idem-llm/idem/internal/base/quant"
)

const (
	headName = "output"
	// maxDrift is the most that a group's mean code is expected to lie from its zero point, on average.
	maxDrift = 3
)

// vector is a norm's gains, or a bias.
type vector struct {
	name   string // GGUF's
	values []float32
}

// readBlocks lists the matrices of a confirmed layout, and reads its norms.
func (p *Pack) readBlocks(l layout) error {
	var errs []error
	norm := func(name string, offset, size int) {
		gains := make([]float32, size)
		quant.Decode(quant.BF16, gains, p.token.bytes(offset+headerBytes, 2*size))
		p.vectors = append(p.vectors, vector{name + ".weight", gains})
		if i := slices.IndexFunc(gains, func(gain float32) bool { return !isFinite(gain) }); i >= 0 {
			errs = append(errs, refuse(QKNormDisagreement, name+", "+tokenOffset(offset), "finite gains", gains[i]))
		} else if isZero(gains) {
			errs = append(errs, refuse(QKNormDisagreement, name+", "+tokenOffset(offset), "gains", "only zeros"))
		}
	}
	plain, pair, spacer := plainTiling(l.group), pairTiling(l.group), append([]byte{1}, make([]byte, spacerBytes-1)...)
	oddSpacers := 0
	for layer := range l.layers {
		prefix, block := fmt.Sprintf("blk.%d.", layer), layer*l.stride
		add := func(name string, rows, cols int, t tiling, offset, slot int) *matrix {
			m := &matrix{name: prefix + name, rows: rows, cols: cols, group: l.group, source: tiles{t, p.token.blob, block + offset, slot}}
			p.matrices = append(p.matrices, m)
			return m
		}
		add("attn_q", l.queries(), l.width, plain, l.q, 0).isQKV = true
		add("attn_k", l.keys(), l.width, plain, l.k, 0).isQKV = true
		add("attn_v", l.keys(), l.width, plain, l.v, 0).isQKV = true
		add("attn_output", l.width, l.queries(), plain, l.o, 0)
		add("ffn_gate", l.hidden, l.width, pair, l.gateUp, 0)
		add("ffn_up", l.hidden, l.width, pair, l.gateUp, halfRows)
		add("ffn_down", l.width, l.hidden, plain, l.down, 0)
		norm(prefix+"attn_norm", block, l.width)
		if l.gains {
			norm(prefix+"attn_q_norm", block+l.qNorm, l.headDim)
			norm(prefix+"attn_k_norm", block+l.kNorm, l.headDim)
		}
		norm(prefix+"ffn_norm", block+l.postNorm, l.width)
		if !p.token.has(block+l.spacer, spacer) {
			oddSpacers++
		}
	}
	norm("output_norm", l.tail(), l.width)
	if oddSpacers > 0 {
		p.warn("in %d blocks, the 64 bytes before down are not the usual 01 and zeros", oddSpacers)
	}
	return cmp.Or(errs...)
}

func isZero(values []float32) bool {
	return !slices.ContainsFunc(values, func(v float32) bool { return v != 0 })
}

// tailHead returns the head that follows the final norm, or nil if there are only zeros. Without a
// declared group size it takes the one in which the first tile makes sense.
func (f *tokenFile) tailHead(l layout, declared int) (*matrix, error) {
	if f.firstNonZero(l.head()) < 0 {
		return nil, nil
	}
	candidates := []int{declared}
	if declared == 0 {
		candidates = slices.DeleteFunc(slices.Clone(groupSizes), func(group int) bool {
			t := plainTiling(group)
			return l.width%group != 0 || t.firstStray(f.bytes(l.head(), min(t.tileBytes(l.width), f.size-l.head()))) >= 0
		})
	}
	if len(candidates) != 1 {
		return nil, refuse(TailNotUnderstood, tokenOffset(l.head()), "a tile of the head in groups of either 32 or 128",
			fmt.Sprint("one that fits ", len(candidates), " of the two"))
	}
	if err := checkGroup(candidates[0], l.width); err != nil {
		return nil, err
	}
	t := plainTiling(candidates[0])
	end := l.head() + t.matrixBytes(l.vocab, l.width)
	if !f.holds(0, end) {
		return nil, refuse(Truncated, f.name, fmt.Sprint("at least ", end, " bytes, with the head"), f.size)
	}
	if at := f.firstNonZero(end); at >= 0 {
		return nil, refuse(TailNotUnderstood, tokenOffset(at), fmt.Sprint("only zeros after the head, which ends at ", end), fmt.Sprintf("%#02x", f.bytes(at, 1)[0]))
	}
	return &matrix{name: headName, rows: l.vocab, cols: l.width, group: t.group, source: tiles{t, f.blob, l.head(), 0}}, nil
}

// findHead prefers the graph's head to the tail's, but both have to make sense.
func (p *Pack) findHead(l layout, declared int) (head *matrix, err error) {
	inTail, err := p.token.tailHead(l, declared)
	if p.graph.Graph != nil && err == nil {
		head, err = p.graph.head(l.geometry)
	}
	switch {
	case err != nil:
		return nil, err
	case head != nil:
		p.note("head", "in the graph, in groups of %d", head.group)
		return head, nil
	case inTail != nil:
		p.note("head", "in the tail at %d, in groups of %d", l.head(), inTail.group)
		return inTail, nil
	}
	return nil, refuse(NoHead, p.graph.name, "a head in the graph or after the final norm", "neither")
}

// surveyMatrices reads every matrix once, which settles its type and finds its bias.
func (p *Pack) surveyMatrices(ctx context.Context, progress func(done, total int64)) error {
	var done, total int64
	for _, m := range p.matrices {
		total += int64(m.rows * m.cols / 2)
	}
	rounded, worst := 0, p.matrices[0]
	for _, m := range p.matrices {
		err := m.survey(func(s *strip) error {
			done += int64(s.height * s.cols / 2)
			progress(done, total)
			return errors.Join(ctx.Err(), p.readErr())
		})
		if err != nil {
			return err
		}
		rounded += m.rounded
		if m.drift > worst.drift {
			worst = m
		}
	}
	p.note("tiles", "%d matrices with clean padding and finite scales; mean codes lie up to %.2f from their zero points", len(p.matrices), worst.drift)
	if worst.drift > maxDrift {
		p.warn("the codes of %s lie %.2f from their zero points on average, as signed ones would; the model may talk nonsense", worst.name, worst.drift)
	}
	if rounded > 0 {
		p.warn("%d groups have a scale that GGUF's half floats cannot hold exactly; it is rounded to the nearest", rounded)
	}
	return nil
}

// addBiases gives every layer its biases if any has one, or if the architecture has to have them.
func (p *Pack) addBiases(required bool) {
	found := slices.ContainsFunc(p.matrices, func(m *matrix) bool { return !isZero(m.bias) })
	if required && !found {
		p.warn("this architecture has biases on q, k and v, but the pack's are all zero")
	}
	for _, m := range p.matrices {
		if (found || required) && m.isQKV {
			p.vectors = append(p.vectors, vector{m.name + ".bias", m.bias})
		}
	}
}
