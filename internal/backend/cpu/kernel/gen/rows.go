package main

import (
	"fmt"
	"math"
	"math/bits"
	"strings"

	"github.com/idem-llm/idem/internal/backend/arith"
	"github.com/idem-llm/idem/internal/backend/layout"
)

// rowKernels work along a row, whose length n is a multiple of layout.Lanes.
func rowKernels() []kernel {
	define := func(name, pointers, floats string, body func(writer, arguments)) kernel {
		params := strings.ReplaceAll(pointers, " ", " *float32, ") + " *float32, n int"
		for f := range strings.FieldsSeq(floats) {
			params += fmt.Sprintf(", %s float32", f)
		}
		return kernel{name: name, field: strings.ToLower(name[:1]) + name[1:], params: params, body: body}
	}
	returning := func(k kernel) kernel {
		k.returns = true
		return k
	}
	return []kernel{
		define("Add", "dst a b", "", addRows),
		define("Scale", "dst x", "factor", func(w writer, a arguments) { scale(w, a, false) }),
		define("ScaleByGain", "dst x gain", "factor", func(w writer, a arguments) { scale(w, a, true) }),
		define("Blend", "dst x", "keep take", blend),
		define("Clamp", "dst x", "low high", clamp),
		define("GateSiLU", "dst gate x", "", func(w writer, a arguments) { gate(w, a, true) }),
		define("GateSigmoid", "dst gate x", "", func(w writer, a arguments) { gate(w, a, false) }),
		define("GeluGate", "dst x terms", "low high", geluGate),
		define("Rotate", "low high cos sin", "", rotate),
		define("Convolve", "dst x0 x1 x2 x3 taps", "", convolve),
		returning(define("Dot", "x y", "", dotRows)),
		returning(define("Max", "x", "", maximum)),
		returning(define("ExpSum", "x", "shift", expSum)),
		{name: "ToF16", field: "toF16", params: "dst *uint16, x *float32, n int", body: toF16},
		define("NearButterflies", "x signs", "", nearButterflies),
		{name: "FarButterflies", field: "farButterflies", params: "x *float32, groups int, halfBytes int", body: farButterflies},
		narrowKernel("One", 1), narrowKernel("Four", 4),
	}
}

// along runs body on each vector of a row, with every pointer argument stepping together.
func along(w writer, a arguments, pointers string, width int, body func()) {
	w.loop(a.reg["n"], width, func() {
		body()
		for name := range strings.FieldsSeq(pointers) {
			w.advance(a.reg[name], 4*width)
		}
	})
}

func (a arguments) at(name string) addr { return a.reg[name].at(0) }

func addRows(w writer, a arguments) {
	x, y := w.vec(), w.vec()
	along(w, a, "dst a b", w.lanes(), func() {
		w.load(x, a.at("a"))
		w.load(y, a.at("b"))
		w.do(add, x, x, y)
		w.store(a.at("dst"), x)
	})
}

func scale(w writer, a arguments, gained bool) {
	x, gain := w.vec(), w.vec()
	along(w, a, "dst x", w.lanes(), func() {
		w.load(x, a.at("x"))
		w.do(mul, x, x, a.vec["factor"])
		if gained {
			w.load(gain, a.at("gain"))
			w.do(mul, x, x, gain)
			w.advance(a.reg["gain"], w.vectorBytes())
		}
		w.store(a.at("dst"), x)
	})
}

func blend(w writer, a arguments) {
	total, x := w.vec(), w.vec()
	along(w, a, "dst x", w.lanes(), func() {
		w.load(total, a.at("dst"))
		w.load(x, a.at("x"))
		w.do(mul, total, total, a.vec["keep"])
		w.fma(total, x, a.vec["take"])
		w.store(a.at("dst"), total)
	})
}

func clamp(w writer, a arguments) {
	x := w.vec()
	along(w, a, "dst x", w.lanes(), func() {
		w.load(x, a.at("x"))
		w.do(lesser, x, a.vec["high"], x)
		w.do(greater, x, a.vec["low"], x)
		w.store(a.at("dst"), x)
	})
}

// geluGate takes as many coefficients as GELU has at most, and rounds each product and each sum.
func geluGate(w writer, a arguments) {
	terms, x, square, p := w.vecs(len(arith.GELUTerms(false))), w.vec(), w.vec(), w.vec()
	for i, term := range terms {
		w.broadcast(term, a.at("terms").plus(4*i))
	}
	along(w, a, "dst x", w.lanes(), func() {
		w.load(x, a.at("x"))
		w.do(lesser, x, a.vec["high"], x)
		w.do(greater, x, a.vec["low"], x)
		w.do(mul, square, x, x)
		sum := terms[0]
		for _, term := range terms[1:] {
			w.do(mul, p, sum, square)
			w.do(add, p, p, term)
			sum = p
		}
		w.do(mul, p, p, x)
		w.store(a.at("dst"), p)
	})
}

// exponential returns a function that writes dst = exp(x), and changes x.
func exponential(w writer) func(dst, x vec) {
	power, rest := w.vec(), w.vec()
	return func(dst, x vec) {
		w.move(dst, w.float(layout.ExpCeiling))
		w.do(lesser, x, dst, x)
		w.move(power, w.float(layout.Rounder))
		w.fma(power, x, w.float(layout.Log2E))
		w.do(sub, dst, power, w.float(layout.Rounder))
		w.move(rest, x)
		w.fma(rest, dst, w.float(-layout.Ln2High))
		w.fma(rest, dst, w.float(-layout.Ln2Low))
		w.move(dst, w.float(layout.ExpTerms[0]))
		for _, term := range layout.ExpTerms[1:] {
			w.horner(dst, rest, w.float(term))
		}
		w.shift(power, power, 23)
		w.do(addInt, power, power, w.float(1))
		w.do(mul, dst, dst, power)
		w.zeroIfLess(dst, x, w.float(layout.ExpFloor))
	}
}

// logistic returns a function that writes x = x/(1+exp(-x)), or 1/(1+exp(-x)) without silu.
func logistic(w writer, silu bool) func(x vec) {
	exp, negated, divisor := exponential(w), w.vec(), w.vec()
	return func(x vec) {
		w.zero(negated)
		w.do(sub, negated, negated, x)
		exp(divisor, negated)
		w.do(add, divisor, divisor, w.float(1))
		if !silu {
			w.move(x, w.float(1))
		}
		w.do(div, x, x, divisor)
	}
}

func gate(w writer, a arguments, silu bool) {
	activate, g, x := logistic(w, silu), w.vec(), w.vec()
	along(w, a, "dst gate x", w.lanes(), func() {
		w.load(g, a.at("gate"))
		activate(g)
		w.load(x, a.at("x"))
		w.do(mul, g, g, x)
		w.store(a.at("dst"), g)
	})
}

func rotate(w writer, a arguments) {
	low, high, cos, sin, first, second := w.vec(), w.vec(), w.vec(), w.vec(), w.vec(), w.vec()
	along(w, a, "low high cos sin", w.lanes(), func() {
		w.load(low, a.at("low"))
		w.load(high, a.at("high"))
		w.load(cos, a.at("cos"))
		w.load(sin, a.at("sin"))
		turn := func(o op, dst string, x, y vec) {
			w.do(mul, first, x, cos)
			w.do(mul, second, y, sin)
			w.do(o, first, first, second)
			w.store(a.at(dst), first)
		}
		turn(sub, "low", low, high)
		turn(add, "high", high, low)
	})
}

// convolve takes four taps, stored tap by tap for each layout.Lanes channels.
func convolve(w writer, a arguments) {
	activate, total, x, tap := logistic(w, true), w.vec(), w.vec(), w.vec()
	along(w, a, "dst x0 x1 x2 x3", layout.Lanes, func() {
		for at := 0; at < 4*layout.Lanes; at += w.vectorBytes() {
			w.zero(total)
			for n := range 4 {
				w.load(x, a.at(fmt.Sprint("x", n)).plus(at))
				w.load(tap, a.at("taps").plus(4*layout.Lanes*n+at))
				w.fma(total, x, tap)
			}
			activate(total)
			w.store(a.at("dst").plus(at), total)
		}
		w.advance(a.reg["taps"], 4*4*layout.Lanes)
	})
}

// foldRow returns the fold of layout.Lanes logical lanes, each of which step has updated in turn.
func foldRow(w writer, a arguments, o op, start float32, step func(lane, x vec, at addr)) {
	lanes, x := w.vecs(layout.Lanes/w.lanes()), w.vec()
	for _, lane := range lanes {
		w.move(lane, w.float(start))
	}
	along(w, a, "x", layout.Lanes, func() {
		for i, lane := range lanes {
			at := a.at("x").plus(i * w.vectorBytes())
			w.load(x, at)
			step(lane, x, at)
		}
	})
	w.reduce(o, lanes)
	w.result(a.frame["ret"], lanes[0])
}

func dotRows(w writer, a arguments) {
	y := w.vec()
	foldRow(w, a, add, 0, func(lane, x vec, _ addr) {
		w.load(y, a.at("y"))
		w.advance(a.reg["y"], w.vectorBytes())
		w.fma(lane, x, y)
	})
}

func maximum(w writer, a arguments) {
	foldRow(w, a, greater, float32(math.Inf(-1)), func(lane, x vec, _ addr) { w.do(greater, lane, x, lane) })
}

func expSum(w writer, a arguments) {
	exp, weight := exponential(w), w.vec()
	foldRow(w, a, add, 0, func(lane, x vec, at addr) {
		w.do(sub, x, x, a.vec["shift"])
		exp(weight, x)
		w.store(at, weight)
		w.do(add, lane, lane, weight)
	})
}

func toF16(w writer, a arguments) {
	x, high, low := w.vec(), w.vec(), w.vec()
	w.move(high, w.float(layout.MaxF16))
	w.move(low, w.float(-layout.MaxF16))
	along(w, a, "x", w.lanes(), func() {
		w.load(x, a.at("x"))
		w.do(lesser, x, high, x)
		w.do(greater, x, low, x)
		w.storeF16(a.at("dst"), x)
		w.advance(a.reg["dst"], 2*w.lanes())
	})
}

// butterfly writes a + b to sum and a - b to b.
func butterfly(w writer, sum, a, b vec) {
	w.do(add, sum, a, b)
	w.do(sub, b, a, b)
}

// nearButterflies makes the rounds of a Hadamard transform that stay within layout.Lanes values.
func nearButterflies(w writer, a arguments) {
	values, spare := w.vecs(layout.Lanes/w.lanes()), w.vec()
	signs := w.vecs(bits.Len(uint(w.lanes())) - 1)
	for round, v := range signs {
		w.load(v, a.at("signs").plus(4*layout.Lanes*round))
	}
	along(w, a, "x", layout.Lanes, func() {
		for i := range values {
			w.load(values[i], a.at("x").plus(i*w.vectorBytes()))
			for round, sign := range signs {
				w.swapLanes(spare, values[i], 1<<round)
				w.fma(spare, values[i], sign) // a product with ±1 is exact
				values[i], spare = spare, values[i]
			}
		}
		for distance := 1; distance < len(values); distance *= 2 {
			for i := range values {
				if i&distance == 0 {
					butterfly(w, spare, values[i], values[i+distance])
					values[i], spare = spare, values[i]
				}
			}
		}
		for i, v := range values {
			w.store(a.at("x").plus(i*w.vectorBytes()), v)
		}
	})
}

// farButterflies makes one later round: it pairs the two halves of each group.
func farButterflies(w writer, a arguments) {
	low, high, left := a.reg["x"], w.reg(), w.reg()
	x, y, sum := w.vec(), w.vec(), w.vec()
	w.loop(a.reg["groups"], 1, func() {
		w.copyReg(high, low)
		w.advanceBy(high, a.reg["halfBytes"])
		w.copyReg(left, a.reg["halfBytes"])
		w.loop(left, w.vectorBytes(), func() {
			w.load(x, low.at(0))
			w.load(y, high.at(0))
			butterfly(w, sum, x, y)
			w.store(low.at(0), sum)
			w.store(high.at(0), y)
			w.advance(low, w.vectorBytes())
			w.advance(high, w.vectorBytes())
		})
		w.copyReg(low, high)
	})
}
