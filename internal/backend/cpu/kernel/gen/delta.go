package main

import "github.com/idem-llm/idem/internal/backend/layout"

func deltaKernel() kernel {
	return kernel{
		name: "Delta", field: "delta",
		params: "state *float32, steps *float32, v *float32, vStride int, out *float32, outStride int, keyDim int, tokens int",
		body:   deltaStrip,
	}
}

// deltaStrip runs the recurrence on one strip of state. Each sweep updates the state for one token
// and, while it is in registers, also reads it with the next token's key.
func deltaStrip(w writer, a arguments) {
	const rowBytes = 4 * layout.DeltaColumns
	vectors := min(layout.DeltaColumns/w.lanes(), w.budget()/7)
	recalled, outputs, updates := w.vecs(vectors), w.vecs(vectors), w.vecs(vectors)
	cell, decay, key, query, nextKey := w.vec(), w.vec(), w.vec(), w.vec(), w.vec()
	steps, v, out := a.reg["steps"], a.reg["v"], a.reg["out"]
	row, left, next := w.reg(), w.reg(), w.reg()

	// A token's step is its decay and its strength, then a key and a query value for each row.
	sweep := func(body func()) {
		for _, r := range recalled {
			w.zero(r)
		}
		w.copyReg(row, a.reg["state"])
		w.copyReg(left, a.reg["keyDim"])
		w.advance(next, 8)
		w.loop(left, 1, func() {
			w.broadcast(nextKey, next.at(0))
			body()
			w.advance(next, 8)
			w.advance(row, rowBytes)
		})
	}
	for column := 0; column < rowBytes; column += vectors * w.vectorBytes() {
		at := func(r reg, i int) addr { return r.at(column + i*w.vectorBytes()) }
		for _, name := range []string{"steps", "v", "out", "tokens"} {
			w.argument(a.reg[name], a.frame[name])
		}
		w.copyReg(next, steps)
		sweep(func() {
			for i, r := range recalled {
				w.load(cell, at(row, i))
				w.fma(r, cell, nextKey)
			}
			for line := 0; column == 0 && line < rowBytes; line += cacheLine {
				w.stream(row.at(layout.FarAhead + line))
				w.stream(row.at(layout.NearAhead + line))
			}
		})
		w.loop(a.reg["tokens"], 1, func() {
			w.broadcast(decay, steps.at(0))
			strength := key
			w.broadcast(strength, steps.at(4))
			for i, u := range updates {
				w.do(mul, cell, recalled[i], decay)
				w.load(u, at(v, i))
				w.do(sub, u, u, cell)
				w.do(mul, u, u, strength)
				w.zero(outputs[i])
			}
			w.advance(steps, 8)
			sweep(func() {
				w.broadcast(key, steps.at(0))
				w.broadcast(query, steps.at(4))
				for i, u := range updates {
					w.load(cell, at(row, i))
					w.do(mul, cell, cell, decay)
					w.fma(cell, key, u)
					w.store(at(row, i), cell)
					w.fma(outputs[i], cell, query)
					w.fma(recalled[i], cell, nextKey)
				}
				w.advance(steps, 8)
			})
			for i, o := range outputs {
				w.store(at(out, i), o)
			}
			w.advanceBy(v, a.reg["vStride"])
			w.advanceBy(out, a.reg["outStride"])
		})
	}
}
