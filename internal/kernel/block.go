package kernel

import (
	"math"

	"github.com/idem-llm/idem/internal/kernel/layout"
	"github.com/idem-llm/idem/internal/quant"
)

// block is 32 weights of one channel: scales[half]·codes[i] + minimum.
type block struct {
	scales  [2]float32
	minimum float32
	codes   [layout.Block]int32
}

// unpack reads the nth block of one channel from a packed group.
func (b *block) unpack(q *layout.Quant, src []byte, n, channel int) {
	first := quant.F16ToFloat32(le.Uint16(src[2*channel:]))
	second := first
	if q.Min {
		second = quant.F16ToFloat32(le.Uint16(src[2*(layout.QuantPanel+channel):]))
	}
	src = src[q.HeaderBytes()+n*q.BlockBytes():]
	if q.Factors() > 0 {
		first *= float32(int8(src[channel]))
		second *= float32(int8(src[layout.QuantPanel+channel]))
	}
	b.scales, b.minimum = [2]float32{first, second}, 0
	if q.Min {
		b.scales[1], b.minimum = first, second
	}
	planes, extra := src[q.Factors()*layout.QuantPanel+4*channel:], q.Bits-4
	for i := range b.codes {
		s, at := i/4, i%4
		if q.Bits == 8 {
			b.codes[i] = int32(int8(planes[s*layout.PlaneBytes+at]))
			continue
		}
		code := planes[s%4*layout.PlaneBytes+at] >> (s / 4 * 4) & 15
		if extra > 0 {
			code |= planes[(4+s*extra/8)*layout.PlaneBytes+at] >> (s * extra % 8) & (1<<extra - 1) << 4
		}
		b.codes[i] = int32(code) - int32(q.Offset)
	}
}

// accumulate defines the step that every quantised product repeats, block after block.
func (b *block) accumulate(q *layout.Quant, record []byte, total float32) float32 {
	const half = layout.Block / 2
	record = record[:layout.RecordBytes]
	var low, high int32
	for i := range half {
		low += b.codes[i] * int32(int8(record[i]))
		high += b.codes[half+i] * int32(int8(record[half+i]))
	}
	term := float32(float32(low+high) * b.scales[0])
	if q.Halves {
		term = fma(float32(high), b.scales[1], float32(float32(low)*b.scales[0]))
	}
	total = fma(term, math.Float32frombits(le.Uint32(record[layout.RecordScale:])), total)
	if q.Min {
		total = fma(b.minimum, math.Float32frombits(le.Uint32(record[layout.RecordScaledSum:])), total)
	}
	return total
}
