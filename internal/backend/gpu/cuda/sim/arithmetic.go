package sim

import (
	"math"
	"math/bits"

	"github.com/idem-llm/idem/internal/backend/arith"
	"github.com/idem-llm/idem/internal/base/quant"
)

// operation is an opcode's meaning. Operands has the file of each: p for predicates, w for words and l for longs.
type operation struct {
	operands string
	run      func(*warp, *instruction)
}

func lookUp(opcode string) (operation, bool) {
	for _, table := range []map[string]operation{arithmetic, collectives, transfers} {
		if op, ok := table[opcode]; ok {
			return op, true
		}
	}
	return operation{}, false
}

func single(x uint32) float32 { return math.Float32frombits(x) }
func double(x uint64) float64 { return math.Float64frombits(x) }

// result gives every NaN the one payload that the hardware gives it, which is not x86's.
func result(x float32) uint32 {
	if x != x {
		return math.MaxInt32
	}
	return math.Float32bits(x)
}

// toInt rounds to nearest even and saturates. NaN becomes 0.
func toInt(x float64) uint32 {
	if math.IsNaN(x) {
		return 0
	}
	return uint32(int32(max(math.MinInt32, min(math.MaxInt32, math.RoundToEven(x)))))
}

func permute(x, y, selector uint32) (word uint32) {
	for i := range 4 {
		nibble := selector >> (4 * i)
		chosen := byte((uint64(y)<<32 | uint64(x)) >> (nibble & 7 * 8))
		if nibble&8 != 0 {
			chosen = byte(int8(chosen) >> 7)
		}
		word |= uint32(chosen) << (8 * i)
	}
	return word
}

var arithmetic = map[string]operation{
	"mov.b32":      {"ww", move},
	"mov.s32":      {"ww", move},
	"mov.f32":      {"ww", move},
	"ld.param.b32": {"ww", move},
	"ld.param.b64": onLongs("ll", func(x, _ uint64) uint64 { return x }),
	"mov.b32 into halves": {"www", func(w *warp, in *instruction) {
		for lane, x := range w.words[in.operands[2]] {
			w.words[in.operands[0]][lane], w.words[in.operands[1]][lane] = x&0xffff, x>>16
		}
	}},

	"add.s32":    binary32(func(x, y uint32) uint32 { return x + y }),
	"sub.s32":    binary32(func(x, y uint32) uint32 { return x - y }),
	"mul.lo.s32": binary32(func(x, y uint32) uint32 { return x * y }),
	"mul.hi.u32": binary32(func(x, y uint32) uint32 { return uint32(uint64(x) * uint64(y) >> 32) }),
	"min.s32":    binary32(func(x, y uint32) uint32 { return uint32(min(int32(x), int32(y))) }),
	"max.s32":    binary32(func(x, y uint32) uint32 { return uint32(max(int32(x), int32(y))) }),
	"and.b32":    binary32(func(x, y uint32) uint32 { return x & y }),
	"or.b32":     binary32(func(x, y uint32) uint32 { return x | y }),
	"xor.b32":    binary32(func(x, y uint32) uint32 { return x ^ y }),
	"shl.b32":    binary32(func(x, y uint32) uint32 { return x << y }),
	"shr.u32":    binary32(func(x, y uint32) uint32 { return x >> y }),
	"prmt.b32":   ternary32(permute),

	"add.rn.f32":  binary32(func(x, y uint32) uint32 { return result(single(x) + single(y)) }),
	"sub.rn.f32":  binary32(func(x, y uint32) uint32 { return result(single(x) - single(y)) }),
	"mul.rn.f32":  binary32(func(x, y uint32) uint32 { return result(single(x) * single(y)) }),
	"div.rn.f32":  binary32(func(x, y uint32) uint32 { return result(single(x) / single(y)) }),
	"fma.rn.f32":  ternary32(func(x, y, z uint32) uint32 { return result(arith.FMA(single(x), single(y), single(z))) }),
	"sqrt.rn.f32": unary32(func(x uint32) uint32 { return result(float32(math.Sqrt(float64(single(x))))) }),

	"add.s64":     onLongs("lll", func(x, y uint64) uint64 { return x + y }),
	"add.rn.f64":  onLongs("lll", func(x, y uint64) uint64 { return math.Float64bits(double(x) + double(y)) }),
	"sub.rn.f64":  onLongs("lll", func(x, y uint64) uint64 { return math.Float64bits(double(x) - double(y)) }),
	"mul.rn.f64":  onLongs("lll", func(x, y uint64) uint64 { return math.Float64bits(double(x) * double(y)) }),
	"div.rn.f64":  onLongs("lll", func(x, y uint64) uint64 { return math.Float64bits(double(x) / double(y)) }),
	"sqrt.rn.f64": onLongs("ll", func(x, _ uint64) uint64 { return math.Float64bits(math.Sqrt(double(x))) }),

	"cvt.rn.f32.s32":  unary32(func(x uint32) uint32 { return result(float32(int32(x))) }),
	"cvt.rni.s32.f32": unary32(func(x uint32) uint32 { return toInt(float64(single(x))) }),
	"cvt.f32.f16":     unary32(func(x uint32) uint32 { return result(quant.F16ToFloat32(uint16(x))) }),
	"cvt.rn.f16.f32":  unary32(func(x uint32) uint32 { return uint32(quant.Float32ToF16(single(result(single(x))))) }),
	"cvt.u32.u16":     unary32(func(x uint32) uint32 { return x & 0xffff }),
	"cvt.f64.f32":     widening("lw", func(x, _ uint32) uint64 { return math.Float64bits(float64(single(x))) }),
	"mul.wide.s32":    widening("lww", func(x, y uint32) uint64 { return uint64(int64(int32(x)) * int64(int32(y))) }),
	"cvt.rn.f32.f64": {"wl", func(w *warp, in *instruction) {
		for lane := range w.eachLane {
			w.words[in.operands[0]][lane] = result(float32(double(w.longs[in.operands[1]][lane])))
		}
	}},

	"setp.lt.s32": comparison(func(x, y uint32) bool { return int32(x) < int32(y) }),
	"setp.le.s32": comparison(func(x, y uint32) bool { return int32(x) <= int32(y) }),
	"setp.eq.s32": comparison(func(x, y uint32) bool { return x == y }),
	"setp.lt.f32": comparison(func(x, y uint32) bool { return single(x) < single(y) }),
	"setp.lt.f64": {"pll", func(w *warp, in *instruction) {
		var holds uint32
		for lane := range w.eachLane {
			if double(w.longs[in.operands[1]][lane]) < double(w.longs[in.operands[2]][lane]) {
				holds |= 1 << lane
			}
		}
		w.setPredicate(in, holds)
	}},
	"and.pred": {"ppp", func(w *warp, in *instruction) { w.setPredicate(in, w.predicate(in, 1)&w.predicate(in, 2)) }},
	"or.pred":  {"ppp", func(w *warp, in *instruction) { w.setPredicate(in, w.predicate(in, 1)|w.predicate(in, 2)) }},
	"not.pred": {"pp", func(w *warp, in *instruction) { w.setPredicate(in, ^w.predicate(in, 1)) }},
	"selp.s32": {"wwwp", func(w *warp, in *instruction) { choose(w, in, w.words) }},
	"selp.f32": {"wwwp", func(w *warp, in *instruction) { choose(w, in, w.words) }},
	"selp.b64": {"lllp", func(w *warp, in *instruction) { choose(w, in, w.longs) }},
	"selp.f64": {"lllp", func(w *warp, in *instruction) { choose(w, in, w.longs) }},
}

// eachLane yields the active ones.
func (w *warp) eachLane(yield func(lane int) bool) {
	for rest := w.active; rest != 0 && yield(bits.TrailingZeros32(rest)&(lanes-1)); {
		rest &= rest - 1
	}
}

func (w *warp) predicate(in *instruction, operand int) uint32 {
	return w.predicates[in.operands[operand]]
}

func (w *warp) setPredicate(in *instruction, holds uint32) {
	p := &w.predicates[in.operands[0]]
	*p = *p&^w.active | holds&w.active
}

func move(w *warp, in *instruction) {
	out, x := &w.words[in.operands[0]], &w.words[in.operands[1]]
	if w.active == allLanes {
		*out = *x
		return
	}
	for lane := range w.eachLane {
		out[lane] = x[lane]
	}
}

func unary32(f func(x uint32) uint32) operation {
	return operation{"ww", func(w *warp, in *instruction) {
		out, x := &w.words[in.operands[0]], &w.words[in.operands[1]]
		for lane := range w.eachLane {
			out[lane] = f(x[lane])
		}
	}}
}

func binary32(f func(x, y uint32) uint32) operation {
	return operation{"www", func(w *warp, in *instruction) {
		out, x, y := &w.words[in.operands[0]], &w.words[in.operands[1]], &w.words[in.operands[2]]
		for lane := range w.eachLane {
			out[lane] = f(x[lane], y[lane])
		}
	}}
}

func ternary32(f func(x, y, z uint32) uint32) operation {
	return operation{"wwww", func(w *warp, in *instruction) {
		out, x, y, z := &w.words[in.operands[0]], &w.words[in.operands[1]], &w.words[in.operands[2]], &w.words[in.operands[3]]
		for lane := range w.eachLane {
			out[lane] = f(x[lane], y[lane], z[lane])
		}
	}}
}

// onLongs and widening take one input or two.
func onLongs(operands string, f func(x, y uint64) uint64) operation {
	return operation{operands, func(w *warp, in *instruction) {
		out, x, y := &w.longs[in.operands[0]], &w.longs[in.operands[1]], &w.longs[in.operands[2]]
		for lane := range w.eachLane {
			out[lane] = f(x[lane], y[lane])
		}
	}}
}

func widening(operands string, f func(x, y uint32) uint64) operation {
	return operation{operands, func(w *warp, in *instruction) {
		out, x, y := &w.longs[in.operands[0]], &w.words[in.operands[1]], &w.words[in.operands[2]]
		for lane := range w.eachLane {
			out[lane] = f(x[lane], y[lane])
		}
	}}
}

func comparison(f func(x, y uint32) bool) operation {
	return operation{"pww", func(w *warp, in *instruction) {
		x, y, holds := &w.words[in.operands[1]], &w.words[in.operands[2]], uint32(0)
		for lane := range lanes {
			if f(x[lane], y[lane]) {
				holds |= 1 << lane
			}
		}
		w.setPredicate(in, holds)
	}}
}

func choose[T any](w *warp, in *instruction, file [][lanes]T) {
	out, holds := &file[in.operands[0]], w.predicate(in, 3)
	for lane := range w.eachLane {
		out[lane] = file[in.operands[2-holds>>lane&1]][lane]
	}
}
