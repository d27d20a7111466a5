package main

import (
	"fmt"

	"github.com/idem-llm/idem/internal/kernel/layout"
)

// element is a float format of the right-hand side of a dense product.
type element struct {
	name string
	size int
	load func(machine, vec, addr)
}

func denseKernels() []kernel {
	var kernels []kernel
	for _, e := range []element{{"F32", 4, machine.load}, {"F16", 2, machine.loadF16}, {"BF16", 2, machine.loadBF16}} {
		for rows := 1; rows <= layout.DenseRows; rows++ {
			kernels = append(kernels, kernel{
				name: fmt.Sprintf("Mul%sx%d", e.name, rows), field: fmt.Sprintf("mulDense[dense%s][%d]", e.name, rows-1),
				params: "out *float32, outStride int, x *float32, xStride int, panel *byte, ahead uintptr, depth int",
				body:   func(w writer, a arguments) { denseTile(w, a, e, rows) },
			})
		}
	}
	return kernels
}

// denseTile adds x·panel to out, in as few sweeps over the panel as the registers allow.
func denseTile(w writer, a arguments, e element, rows int) {
	vectors := layout.DensePanel / w.lanes()
	for rows*vectors+min(rows, vectors)+1 > w.budget() {
		vectors /= 2
	}
	totals, held, passing := w.grid(rows, vectors), w.vecs(min(rows, vectors)), w.vec()
	out, panel, ahead, depth := a.reg["out"], a.reg["panel"], a.reg["ahead"], a.reg["depth"]
	inputs := []reg{a.reg["x"]}
	for range rows - 1 {
		inputs = append(inputs, w.reg())
	}
	rowBytes := layout.DensePanel * e.size

	step := func(k, column int) {
		weight := func(dst vec, i int) { e.load(w.machine, dst, panel.at(k*rowBytes+(column+i*w.lanes())*e.size)) }
		input := func(dst vec, row int) { w.broadcast(dst, inputs[row].at(4*k)) }
		hold, pass := weight, input
		if rows < vectors {
			hold, pass = input, weight
		}
		for i, v := range held {
			hold(v, i)
		}
		for j := range max(rows, vectors) {
			pass(passing, j)
			for i, v := range held {
				if rows < vectors {
					w.fma(totals[i][j], v, passing)
				} else {
					w.fma(totals[j][i], v, passing)
				}
			}
		}
		for at := 0; at < rowBytes; at += cacheLine {
			if first := column * e.size; at >= first && at < first+vectors*w.lanes()*e.size {
				w.stream(ahead.at(k*rowBytes + at))
				w.stream(panel.at(layout.NearAhead + k*rowBytes + at))
			}
		}
	}
	eachTotal := func(column int, access func(addr, vec)) {
		w.argument(out, a.frame["out"])
		for _, vs := range totals {
			for i, v := range vs {
				access(out.at(4*(column+i*w.lanes())), v)
			}
			w.advanceBy(out, a.reg["outStride"])
		}
	}

	for column := 0; column < layout.DensePanel; column += vectors * w.lanes() {
		if column > 0 {
			for _, name := range []string{"x", "panel", "ahead", "depth"} {
				w.argument(a.reg[name], a.frame[name])
			}
		}
		for row := 1; row < rows; row++ {
			w.copyReg(inputs[row], inputs[row-1])
			w.advanceBy(inputs[row], a.reg["xStride"])
		}
		eachTotal(column, func(at addr, v vec) { w.load(v, at) })
		for _, unroll := range []int{2, 1} {
			w.loop(depth, unroll, func() {
				for k := range unroll {
					step(k, column)
				}
				for _, r := range inputs {
					w.advance(r, 4*unroll)
				}
				w.advance(panel, unroll*rowBytes)
				w.advance(ahead, unroll*rowBytes)
			})
		}
		eachTotal(column, w.store)
	}
}
