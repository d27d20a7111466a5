package main

import (
	"fmt"

	"github.com/idem-llm/idem/internal/kernel/layout"
)

const cacheLine = 64

func quantisedKernels() []kernel {
	kernels := []kernel{{
		name: "Quantise", field: "quantise",
		params: "dst *byte, dstStride int, src *float32, blocks int",
		body:   quantise,
	}}
	for i, q := range layout.Quants {
		kernels = append(kernels, kernel{
			name: "Mul" + q.Name, field: fmt.Sprintf("mulQuant[%d]", i),
			params: "out *float32, outStride int, x *byte, xStride int, weights *byte, groups int, rows int",
			body:   func(w writer, a arguments) { newPanelProduct(w, a, q).write() },
		})
	}
	return kernels
}

func quantise(w writer, a arguments) {
	dst, src := a.reg["dst"], a.reg["src"]
	count := layout.Block / w.lanes()
	values, spare := w.vecs(count), w.vecs(count)
	scale, inverse, sum := w.vec(), w.vec(), w.vec()
	w.loop(a.reg["blocks"], 1, func() {
		for i, v := range values {
			w.load(v, src.at(i*w.vectorBytes()))
			w.do(and, spare[i], v, w.constant(0x7fffffff))
		}
		w.reduce(maxUint, spare) // on the bits, so that NaN wins
		largest := spare[0]
		w.move(inverse, w.float(127))
		w.do(div, scale, largest, inverse)
		w.do(div, inverse, inverse, largest)
		w.do(sub, sum, largest, largest) // NaN for infinity
		w.do(add, scale, scale, sum)
		w.zeroIfLess(scale, largest, w.float(layout.QuantFloor))
		w.zeroIfLess(inverse, largest, w.float(layout.QuantFloor))
		w.zero(sum)
		for i, v := range values {
			w.do(mul, v, v, inverse)
			w.toInt(v, v)
			w.do(subInt, spare[i], sum, v)
		}
		w.storeInt8(dst.at(0), values)
		w.storeLane(dst.at(layout.RecordScale), scale)

		storeTimes := func(offset int, v vec, log2 int) {
			w.shift(inverse, v, log2)
			w.storeLane(dst.at(offset), inverse)
		}
		low, high := spare[:count/2], spare[count/2:]
		for i, half := range [][]vec{low, high} {
			w.reduce(addInt, half)
			storeTimes(layout.RecordHalves32+4*i, half[0], 5)
		}
		negated := low[0]
		w.do(addInt, negated, negated, high[0])
		storeTimes(layout.RecordSum8, negated, 3)
		storeTimes(layout.RecordSum16, negated, 4)
		storeTimes(layout.RecordSum128, negated, 7)
		w.do(subInt, sum, sum, negated)
		w.toFloat(sum, sum)
		w.do(mul, sum, sum, scale)
		w.storeLane(dst.at(layout.RecordScaledSum), sum)
		w.advanceBy(dst, a.reg["dstStride"])
		w.advance(src, 4*layout.Block)
	})
}

// panelProduct multiplies a packed panel by any number of rows. It unpacks one block of weights into
// registers and runs every row past it, accumulating in the output. Unpacking is thus paid once
// whatever the row count, and the weights stream through exactly once.
type panelProduct struct {
	writer
	layout.Quant
	args                                    map[string]reg
	header, blocks, left, record, next, out reg
	codes, terms, laterHalves               [][]vec
	// scales and seconds hold each channel's scale, and its minimum or its second half's scale.
	scales, seconds []vec
	factor          vec
}

func newPanelProduct(w writer, a arguments, q layout.Quant) *panelProduct {
	vectors, rows := w.dotShape()
	p := &panelProduct{
		writer: w, Quant: q, args: a.reg,
		header: w.reg(), blocks: w.reg(), left: w.reg(), record: w.reg(), next: w.reg(), out: w.reg(),
		codes: w.grid(layout.Steps, vectors), scales: w.vecs(vectors), seconds: w.vecs(vectors), factor: w.vec(),
	}
	if q.Halves {
		p.laterHalves = w.grid(rows, vectors)
	}
	p.terms = w.grid(rows, vectors)
	return p
}

func (p *panelProduct) write() {
	weights := p.args["weights"]
	p.prepareDot()
	p.clearOutput()
	p.loop(p.args["groups"], 1, func() {
		p.copyReg(p.header, weights)
		p.prefetchWeights(p.HeaderBytes())
		p.advance(weights, p.HeaderBytes())
		if p.Blocks == 1 {
			p.block()
			return
		}
		p.setReg(p.blocks, p.Blocks)
		p.loop(p.blocks, 1, p.block)
	})
}

func (p *panelProduct) clearOutput() {
	zero := p.scales[0]
	p.zero(zero)
	p.copyReg(p.out, p.args["out"])
	p.copyReg(p.left, p.args["rows"])
	p.loop(p.left, 1, func() {
		for at := 0; at < 4*layout.QuantPanel; at += p.vectorBytes() {
			p.store(p.out.at(at), zero)
		}
		p.advanceBy(p.out, p.args["outStride"])
	})
}

func (p *panelProduct) prefetchWeights(size int) {
	for at := 0; at < size; at += cacheLine {
		p.stream(p.args["weights"].at(layout.FarAhead + at))
		p.stream(p.args["weights"].at(layout.NearAhead + at))
	}
}

func (p *panelProduct) block() {
	p.prefetchWeights(p.BlockBytes())
	for channel := 0; channel < layout.QuantPanel; channel += len(p.scales) * p.lanes() {
		for i := range p.scales {
			p.unpackCodes(i, channel+i*p.lanes())
			p.unpackScales(i, channel+i*p.lanes())
		}
		p.copyReg(p.record, p.args["x"])
		p.copyReg(p.out, p.args["out"])
		p.copyReg(p.left, p.args["rows"])
		if channel == 0 {
			p.copyReg(p.next, p.record)
			p.advanceBy(p.next, p.args["xStride"])
		}
		for rows := len(p.terms); rows > 0; rows /= 2 {
			p.loop(p.left, rows, func() { p.rows(rows, channel) })
		}
	}
	p.advance(p.args["weights"], p.BlockBytes())
	p.advanceBy(p.args["x"], p.args["xStride"])
}

func (p *panelProduct) plane(n, channel int) addr {
	return p.args["weights"].at(p.Factors()*layout.QuantPanel + n*layout.PlaneBytes + 4*channel)
}

func (p *panelProduct) unpackCodes(i, channel int) {
	if p.Bits == 8 {
		for step := range layout.Steps {
			p.loadCodes(p.codes[step][i], p.plane(step, channel))
		}
		return
	}
	for step := range layout.Steps / 2 {
		low, high := p.codes[step][i], p.codes[step+layout.Steps/2][i]
		p.load(low, p.plane(step, channel))
		p.shift(high, low, -4)
		p.do(and, low, low, p.constant(0x0f0f0f0f))
		p.do(and, high, high, p.constant(0x0f0f0f0f))
	}
	extra := p.Bits - 4
	packed, bits := p.factor, p.terms[0][0]
	for step := 0; extra > 0 && step < layout.Steps; step++ {
		at := step * extra
		if at%8 == 0 {
			p.load(packed, p.plane(4+at/8, channel))
		}
		source := packed
		if at%8 != 4 {
			p.shift(bits, packed, 4-at%8)
			source = bits
		}
		p.do(and, bits, source, p.constant((1<<extra-1)*0x10101010))
		p.do(or, p.codes[step][i], p.codes[step][i], bits)
	}
}

func (p *panelProduct) unpackScales(i, channel int) {
	p.loadF16(p.scales[i], p.header.at(2*channel))
	if p.Min {
		p.loadF16(p.seconds[i], p.header.at(2*(layout.QuantPanel+channel)))
	} else if p.Halves {
		p.move(p.seconds[i], p.scales[i])
	}
	for n, v := range []vec{p.scales[i], p.seconds[i]}[:p.Factors()] {
		p.loadInt8(p.factor, p.args["weights"].at(n*layout.QuantPanel+channel))
		p.toFloat(p.factor, p.factor)
		p.do(mul, v, v, p.factor)
	}
}

// integerSums leaves in sums, as floats, the dot products of the given steps.
func (p *panelProduct) integerSums(sums [][]vec, from, to, channel int) {
	for row, vs := range sums {
		for _, v := range vs {
			if p.Min || p.Bits == 8 && p.signedDot() {
				p.zero(v)
				continue
			}
			start := map[int]int{
				8: layout.RecordSum8, 16: layout.RecordSum16, 128: layout.RecordSum128,
				32: layout.RecordHalves32 + 4*(from/(layout.Steps/2)),
			}[p.Offset]
			p.broadcast(v, p.record.at(row*layout.RecordBytes+start))
		}
	}
	p.dot(dotProduct{p.Quant, from, to, p.codes, p.plane(0, channel), sums, p.record.at(0)})
	for _, vs := range sums {
		for _, v := range vs {
			p.toFloat(v, v)
		}
	}
}

func (p *panelProduct) rows(count, channel int) {
	terms := p.terms[:count]
	if p.Halves {
		p.integerSums(terms, 0, layout.Steps/2, channel)
		p.integerSums(p.laterHalves[:count], layout.Steps/2, layout.Steps, channel)
	} else {
		p.integerSums(terms, 0, layout.Steps, channel)
	}
	for row := range count {
		for i, term := range terms[row] {
			p.do(mul, term, term, p.scales[i])
			if p.Halves {
				p.fma(term, p.laterHalves[row][i], p.seconds[i])
			}
		}
	}
	for row := range count {
		output := func(i int) addr { return p.out.at(4 * (channel + i*p.lanes())) }
		p.broadcast(p.factor, p.record.at(row*layout.RecordBytes+layout.RecordScale))
		for i, term := range terms[row] {
			p.scaleAndAdd(term, p.factor, output(i))
		}
		if p.Min {
			p.broadcast(p.factor, p.record.at(row*layout.RecordBytes+layout.RecordScaledSum))
		}
		for i, total := range terms[row] {
			if p.Min {
				p.fma(total, p.seconds[i], p.factor)
			}
			p.store(output(i), total)
		}
		p.advanceBy(p.out, p.args["outStride"])
		if channel == 0 {
			p.prefetch(p.next.at(row * layout.RecordBytes))
		}
	}
	p.advance(p.record, count*layout.RecordBytes)
	if channel == 0 {
		p.advance(p.next, count*layout.RecordBytes)
	}
}
