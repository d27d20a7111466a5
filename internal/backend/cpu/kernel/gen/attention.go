package main

import (
	"slices"

	"github.com/idem-llm/idem/internal/backend/layout"
)

func attentionKernels() []kernel {
	return slices.Concat(productKernels("KeysQ8", keysProduct), productKernels("ValuesQ8", valuesProduct), []kernel{
		{name: "AddPositive", field: "addPositive", params: "dst *float32, x *float32, n int", body: addPositive},
		{name: "Fetch", field: "fetch", params: "from *byte, n int", body: fetch},
	})
}

// fetchAhead has the first sweep fetch the lines from one offset up to another.
func (t *denseTile) fetchAhead(from, to int) {
	for at := (from + cacheLine - 1) &^ (cacheLine - 1); t.column == 0 && at < to; at += cacheLine {
		t.w.stream(t.ahead.at(at))
	}
}

func (t *denseTile) loadCodes(dst vec, offset int) {
	t.w.loadInt8(dst, t.panel.at(offset))
	t.w.toFloat(dst, dst)
}

func keysProduct(w writer, a arguments, rows int) {
	const rowBytes, scaleBytes = layout.DensePanel, 2 * layout.DensePanel
	t, count := newDenseTile(w, a, rows, 0), w.reg()
	t.eachSweep(func() {
		w.loop(a.reg["depth"], layout.Block, func() {
			for _, v := range slices.Concat(t.totals...) {
				w.zero(v)
			}
			w.setReg(count, layout.Block)
			t.loop(count, 2, rowBytes, func(k int) {
				t.step(k, func(dst vec, column int) { t.loadCodes(dst, k*rowBytes+column) })
				t.fetchAhead(k*rowBytes, (k+1)*rowBytes)
			})
			t.eachTotal(func(v vec, at addr, column int) {
				w.loadF16(t.passing, t.panel.at(2*column))
				w.scaleAndAdd(v, t.passing, at)
				w.store(at, v)
			})
			t.fetchAhead(0, scaleBytes)
			w.advance(t.panel, scaleBytes)
			w.advance(t.ahead, scaleBytes)
		})
	})
}

func valuesProduct(w writer, a arguments, rows int) {
	const rowBytes = layout.Q8RowBytes
	t, scale := newDenseTile(w, a, rows, 1), w.vec()
	t.accumulate(rowBytes, func(k int) {
		t.step(k, func(dst vec, column int) {
			if column == t.column || column%layout.Block == 0 {
				w.broadcastHalf(scale, t.panel.at(k*rowBytes+layout.DensePanel), column/layout.Block)
			}
			t.loadCodes(dst, k*rowBytes+column)
			w.do(mul, dst, dst, scale)
		})
		t.fetchAhead(k*rowBytes, (k+1)*rowBytes)
	})
}

func addPositive(w writer, a arguments) {
	total, x, zero := w.vec(), w.vec(), w.vec()
	w.zero(zero)
	along(w, a, "dst x", w.lanes(), func() {
		w.load(total, a.at("dst"))
		w.load(x, a.at("x"))
		w.do(greater, x, x, zero)
		w.do(add, total, total, x)
		w.store(a.at("dst"), total)
	})
}

func fetch(w writer, a arguments) {
	w.loop(a.reg["n"], cacheLine, func() {
		w.stream(a.at("from"))
		w.advance(a.reg["from"], cacheLine)
	})
}
