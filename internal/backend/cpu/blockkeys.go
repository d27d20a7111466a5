package cpu

import (
	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/arith"
	"github.com/idem-llm/idem/internal/base/mem"
)

// blockKeys is the state of an index. Each page has the keys of its complete blocks as float16,
// [feature][block]. A page that is cut inside a block keeps nothing of it, so the sum of the open
// block's rows lies in the slot.
type blockKeys struct {
	*backend.Index
	open   wholePlane
	raw    *value
	dim    int
	region backend.Region // of a page
	log    draftLog       // the sum after each row
}

func (c *compiler) addBlockKeys(index *backend.Index, place backend.Place, keys backend.Region) *blockKeys {
	keys.Offset += place.Page.Offset
	b := &blockKeys{Index: index, open: wholePlane{c.program, place.Slot}, raw: c.values[index.K], dim: len(index.KeyGain), region: keys}
	c.encodedBytes = max(c.encodedBytes, 2*b.dim)
	c.needScratch(func(scratch *carver) { b.carve(scratch) })
	return b
}

func (b *blockKeys) carve(scratch *carver) (sum, key, angles []float32) {
	return scratch.floats(b.dim), scratch.floats(b.dim), scratch.floats(2 * len(b.Freqs))
}

func (b *blockKeys) inPage() int { return pageTokens / b.Block }

func (b *blockKeys) keys(page int) []byte { return b.region.In(b.open.Page(page)) }

// store writes the keys of the blocks that a run completes, and advances its slot.
func (b *blockKeys) store(w *worker, r *run) {
	k, snapshots := b.open.kernels, r.Snapshots
	sum, key, angles := b.carve(&carver{memory: w.scratch})
	copy(sum, b.open.state(r.Slot))
	for t := range r.Tokens {
		position := r.Start + t
		if position%b.Block == 0 {
			clear(sum)
		}
		k.Add(sum, sum, b.raw.row(r.firstRow+t))
		if first := position + 1 - b.Block; (position+1)%b.Block == 0 {
			k.Scale(key, sum, 1/float32(b.Block))
			k.Norm(key, key, b.KeyGain, b.Eps)
			arith.Angles(angles, r.Coordinates(first), b.Axes, b.Freqs, b.Scale)
			k.Rotate(key, angles[:len(b.Freqs)], angles[len(b.Freqs):])
			writeColumn(k, w, mem.As[uint16](b.keys(r.Pages[first/pageTokens]))[first%pageTokens/b.Block:], b.inPage(), key)
		}
		for ; len(snapshots) > 0 && snapshots[0].After == t+1; snapshots = snapshots[1:] {
			copy(b.open.state(snapshots[0].Slot), sum)
		}
		if t+1 == r.committed {
			copy(b.open.state(r.Slot), sum)
		} else if t >= r.committed && b.log.buffer != nil {
			copy(b.log.from(r.firstDraft+t-r.committed, 0).Data, sum)
		}
	}
}

func (b *blockKeys) parts() int { return 1 }

func (b *blockKeys) replay(_ *worker, d *drafted, _ int) {
	copy(b.open.state(d.slot), b.log.from(d.first+d.keep-1, 0).Data)
}
