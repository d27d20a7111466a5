package main

import "github.com/idem-llm/idem/internal/backend/layout"

// narrowKernel multiplies some rows by layout.Lanes channels, whose weights lie at any stride.
func narrowKernel(name string, rows int) kernel {
	return kernel{
		name: "MulNarrow" + name, field: "mulNarrow" + name,
		params: "out *float32, outStride int, x *float32, xStride int, weights *float32, stride int, depth int",
		body:   func(w writer, a arguments) { narrowTile(w, a, rows) },
	}
}

func narrowTile(w writer, a arguments, rows int) {
	weights, input, next := w.vecs(layout.Lanes/w.lanes()), w.vec(), w.reg()
	totals := w.grid(rows, len(weights))
	for _, vs := range totals {
		for _, v := range vs {
			w.zero(v)
		}
	}
	w.loop(a.reg["depth"], 1, func() {
		for i, v := range weights {
			w.load(v, a.at("weights").plus(i*w.vectorBytes()))
		}
		w.copyReg(next, a.reg["x"])
		for _, vs := range totals {
			w.broadcast(input, next.at(0))
			w.advanceBy(next, a.reg["xStride"])
			for i, total := range vs {
				w.fma(total, weights[i], input)
			}
		}
		w.advance(a.reg["x"], 4)
		w.advanceBy(a.reg["weights"], a.reg["stride"])
	})
	for _, vs := range totals {
		for i, total := range vs {
			w.store(a.at("out").plus(i*w.vectorBytes()), total)
		}
		w.advanceBy(a.reg["out"], a.reg["outStride"])
	}
}
