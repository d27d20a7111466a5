package kernel

import (
	"math"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/arith"
	"github.com/idem-llm/idem/internal/backend/gpu/ir"
	"github.com/idem-llm/idem/internal/backend/layout"
)

// The heads of backend.StoreInt8. A whole warp holds one, and a thread has the same feature of each strip.

func (c *Cache) integers() bool { return c.Format.Storage == backend.StoreInt8 }

// loadHead reads dim floats, and fills their last strip with zeros.
func (b *builder) loadHead(x ir.Ptr, dim int) (head []ir.Float) {
	for first := 0; first < dim; first += ir.Warp {
		feature := x.At(b.lane.Min(b.Int(dim-first-1)), 4).Plus(4 * first).Float()
		head = append(head, b.lane.Below(dim-first).Float(feature, b.Float(0)))
	}
	return head
}

// rotateHead is arith.RotateHead.
func (b *builder) rotateHead(head []ir.Float) {
	for distance := 1; distance < ir.Warp; distance *= 2 {
		isLow := b.lane.Mask(distance).Is(0)
		for i, x := range head {
			other := x.FromLaneXor(distance)
			head[i] = isLow.Float(x.Add(other), other.Sub(x))
		}
	}
	for distance := 1; distance*ir.Warp < arith.HeadRotation(len(head)*ir.Warp); distance *= 2 {
		for i := range head {
			if i&distance == 0 {
				head[i], head[i+distance] = head[i].Add(head[i+distance]), head[i].Sub(head[i+distance])
			}
		}
	}
}

// roundHead is arith.RoundHead.
func (b *builder) roundHead(x ir.Ptr, dim int) (codes []ir.Int, scale ir.Float) {
	head, bits := b.loadHead(x, dim), b.Int(0)
	b.rotateHead(head)
	for _, feature := range head {
		bits = feature.Bits().Mask(math.MaxInt32).Max(bits)
	}
	largest := bits.WarpMax().AsFloat()
	tiny, finite := largest.Below(layout.QuantFloor), largest.Below(float32(math.Inf(1)))
	inverse, coded := b.Float(127).Div(largest), finite.And(tiny.Not())
	for _, feature := range head {
		codes = append(codes, coded.Int(feature.Mul(inverse).Round(), b.Int(0)))
	}
	return codes, finite.Float(tiny.Float(b.Float(0), largest.Div(b.Float(127))), b.Float(float32(math.NaN())))
}

// rotateBack writes the result of a head from its sums, which have been scaled.
func (b *builder) rotateBack(out, sums ir.Ptr, f *backend.KVFormat) {
	head := b.loadHead(sums, f.Width)
	b.rotateHead(head)
	for i, x := range head {
		b.If(b.lane.Below(f.HeadDim-i*ir.Warp), func() { out.At(b.lane, 4).Plus(4 * i * ir.Warp).SetFloats(x) })
	}
}

// resultFactor is arith.ResultFactor.
func (b *builder) resultFactor(weight ir.Float, dim int) ir.Float {
	return b.Float(1).Div(weight).Times(1 / float32(arith.HeadRotation(dim)))
}

func (c *Cache) keyScale(at cell) ir.Ptr   { return at.tile.At(at.lane, 4) }
func (c *Cache) valueScale(at cell) ir.Ptr { return c.keyScale(at).Plus(4 * c.Format.Length) }

// keyWord returns a cell's nth word of codes.
func (c *Cache) keyWord(at cell, n ir.Int) ir.Ptr {
	return at.tile.At(n.Times(c.Format.Length).Add(at.lane), backend.Int8Word).Plus(8 * c.Format.Length)
}

// valueCodes returns the code of the first feature of a cell's value.
func (c *Cache) valueCodes(at cell) ir.Ptr {
	inWord := at.lane.Mod(backend.Int8Word)
	return at.tile.At(at.lane.Sub(inWord).Times(backend.Int8Strip).Add(inWord), 1).Plus(c.Format.KeyBytes)
}

// writeIntegers stores a key and a value.
func (c *Cache) writeIntegers(b *builder, at cell, key, value ir.Ptr) {
	f := &c.Format
	keyCodes, keyScale := b.roundHead(key, f.HeadDim)
	valueCodes, valueScale := b.roundHead(value, f.HeadDim)
	keys := c.keyWord(at, b.lane.Over(backend.Int8Word)).At(b.lane.Mod(backend.Int8Word), 1)
	values := c.valueCodes(at).At(b.lane, f.WordLanes())
	for strip := range f.Strips {
		keys.Plus(strip * f.StripBytes).SetUint8(keyCodes[strip])
		values.Plus(strip * f.StripBytes).SetUint8(valueCodes[strip])
	}
	b.If(b.lane.Is(0), func() {
		c.keyScale(at).SetFloats(keyScale)
		c.valueScale(at).SetFloats(valueScale)
	})
}
