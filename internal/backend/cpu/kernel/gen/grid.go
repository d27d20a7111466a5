package main

import (
	"fmt"
	"slices"

	"github.com/idem-llm/idem/internal/backend/layout"
)

// tableBase loads the address of the grid's table into a register that is idle while unpacking.
func (p *panelProduct) tableBase() reg {
	p.argument(p.left, p.tableArgument)
	return p.left
}

// gatherPoints loads each point of each channel by itself, as the nibbles of two steps.
func (p *panelProduct) gatherPoints(i, channel int) {
	g, words := p.Grid, p.tableBase().at(layout.TableWords)
	lows, highs, index, spare := p.scales[i], p.seconds[i], p.factor, p.terms[0][0]
	firstHigh := 0
	if g.HighBits > 0 {
		firstHigh = p.loadField(highs, p.HighField(), channel)
	}
	for point := range layout.Block / g.Width {
		if point%4 == 0 {
			p.load(lows, p.plane(point/4, channel))
		}
		p.extract(index, lows, point%4*8, 8)
		if g.HighBits > 0 {
			p.extract(spare, highs, firstHigh+point*g.HighBits, g.HighBits)
			p.shift(spare, spare, 8)
			p.do(or, index, index, spare)
		}
		p.gather(p.codes[point*g.Width/4][i], words, index)
	}
	signs := lows
	if !g.Shifted {
		p.load(signs, p.plane(p.Bits-1, channel))
	}
	for step := 0; step < layout.Steps; step += 2 {
		low, high := p.codes[step][i], p.codes[step+1][i]
		if g.Width == 4 {
			p.shift(high, high, 4)
			p.do(or, low, low, high)
		}
		if !g.Shifted {
			p.shift(spare, signs, layout.SignBit-layout.SignPlace(step))
			p.do(and, spare, spare, p.constant(0x11111111<<layout.SignBit))
			p.do(or, low, low, spare)
		}
		p.splitNibbles(low, high)
	}
	p.lookUpLevels(i)
}

// permuter looks up 64 points at once with the byte permutes of AVX-512 VBMI, each of which covers 128
// entries. It serves the whole panel, whose two vectors share every load from the table.
type permuter struct {
	*panelProduct
	x      *x86
	halves [2][]vec // by vector: the bytes of the points' first and second halves
	signs  []vec    // by vector: the plane of signs, or the high bits of shifted points
	a, b   vec
	levels vec
	keep   vec // the bits of a code that come from its point
}

func newPermuter(p *panelProduct, x *x86) *permuter {
	return &permuter{
		panelProduct: p, x: x, halves: [2][]vec{p.scales, p.seconds}, signs: p.terms[0],
		a: x.scratch[0], b: x.scratch[1], levels: x.scratch[2], keep: p.factor,
	}
}

func (p *permuter) write() {
	coordinate := 1<<(16/p.Grid.Width) - 1
	coordinate &= 1<<layout.SignBit - 1
	p.move(p.keep, p.constant(uint32(coordinate)*eachByte))
	p.move(p.levels, p.pattern(bytesOf(64, func(i int) int { return p.level(i & (coordinate | 1<<layout.SignBit)) })))
	for i, v := range p.signs {
		if p.Grid.Shifted {
			p.loadField(v, p.HighField(), i*p.lanes())
		} else {
			p.load(v, p.plane(p.Bits-1, i*p.lanes()))
		}
	}
	for plane := range layout.Steps / p.Grid.Width {
		p.lookUpPlane(plane)
		for point := range 4 {
			p.spread(4*plane + point)
		}
	}
}

// selector loads the control with which pick starts byte b of each lane at some bit of that lane.
func (p *permuter) selector(dst vec, bit func(b int) int) {
	p.move(dst, p.pattern(bytesOf(8, func(i int) int { return i/4*32 + bit(i%4) })))
}

func (p *permuter) pick(dst, v, selector vec) { p.emit("VPMULTISHIFTQB %s, %s, %s", v, selector, dst) }

// lookUpPlane fills halves from one plane of indices. A masked permute leaves the other bytes their
// index, so one register passes through every page of 256 points. The low and the high 128 of each
// page go to different registers, and bit 7 of the index chooses between them at the end.
func (p *permuter) lookUpPlane(plane int) {
	const pagePoints, permuted = 256, 128
	table, pages := p.tableBase(), len(p.Grid.Points)/pagePoints
	found, pageOf := p.codes[4*plane:][:4], p.halves[0]
	for i := range pageOf {
		p.load(found[0][i], p.plane(plane, i*p.lanes()))
		p.emit("VPMOVB2M %s, K%d", found[0][i], 3+i)
		for _, vs := range found[1:] {
			p.move(vs[i], found[0][i])
		}
		if pages > 1 {
			first := p.loadField(pageOf[i], p.HighField(), i*p.lanes())
			p.selector(p.a, func(b int) int { return first + (4*plane+b)*p.Grid.HighBits })
			p.pick(pageOf[i], pageOf[i], p.a)
			p.do(and, pageOf[i], pageOf[i], p.constant(uint32(pages-1)*eachByte))
		}
	}
	for page := range pages {
		masks := slices.Repeat([]string{""}, len(pageOf))
		if pages > 1 {
			p.emit("VPBROADCASTD %s, %s", p.constant(uint32(page)*eachByte), p.a)
			for i, v := range pageOf {
				masks[i] = fmt.Sprintf("K%d, ", 1+i)
				p.emit("VPCMPEQB %s, %s, K%d", p.a, v, 1+i)
			}
		}
		for n, vs := range found {
			entries := table.at(n/2*layout.MaxPoints + page*pagePoints + n%2*permuted)
			p.load(p.a, entries)
			p.load(p.b, entries.plus(permuted/2))
			for i, v := range vs {
				p.emit("VPERMI2B %s, %s, %s%s", p.b, p.a, masks[i], v)
			}
		}
	}
	for half, vs := range p.halves {
		for i, v := range vs {
			p.emit("VPBLENDMB %s, %s, K%d, %s", found[2*half+1][i], found[2*half][i], 3+i, v)
		}
	}
	if p.Grid.Width == 4 {
		p.emit("KMOVQ %s, K5", p.constant(0xcccccccc)) // the last two bytes of each lane
	}
}

// spread turns one point of each channel into the levels of its steps.
func (p *permuter) spread(point int) {
	g := p.Grid
	p.selector(p.a, func(b int) int { return point%4*8 + b*16/g.Width%8 })
	if g.Shifted {
		p.selector(p.b, func(int) int { return (point+1)*g.HighBits - 1 - layout.SignBit })
	}
	for i, signs := range p.signs {
		sign := p.terms[1][i]
		if g.Shifted {
			p.pick(sign, signs, p.b)
		}
		for half := range g.Width / 4 {
			step := point*g.Width/4 + half
			v := p.codes[step][i]
			p.pick(v, p.halves[half][i], p.a)
			if g.Width == 4 {
				p.emit("VPMULTISHIFTQB %s, %s, K5, %s", p.halves[1][i], p.a, v)
			}
			source := sign
			if by := layout.SignBit - layout.SignPlace(step); !g.Shifted && by == 0 {
				source = signs
			} else if !g.Shifted {
				p.shift(sign, signs, by)
			}
			p.emit("VPTERNLOGD $0xe4, %s, %s, %s", p.keep, source, v) // keep ? v : source
			p.emit("VPERMB %s, %s, %[2]s", p.levels, v)
		}
	}
}
