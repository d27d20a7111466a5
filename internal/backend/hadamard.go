package backend

import "slices"

// Hadamard applies the normalised Walsh-Hadamard transform to each run of Block columns.
type Hadamard struct {
	In, Out   Value
	Block     int       // a power of two
	Columns   []int32   // first of all, column i is taken from Columns[i] of In; nil is the identity
	Signs     []float32 // multiply the whole row before the transform; nil leaves it as it is
	SignsLast bool      // they multiply it afterwards instead
}

// Operands implements Op.
func (o Hadamard) Operands() ([]Value, Value) { return []Value{o.In}, o.Out }

func (o Hadamard) fits(p *Plan) bool {
	width := p.Widths[o.Out]
	outside := func(column int32) bool { return column < 0 || int(column) >= width }
	return p.sameWidth(o.In, o.Out) && divides(o.Block, width) && o.Block&(o.Block-1) == 0 &&
		(o.Signs == nil || len(o.Signs) == width) &&
		(o.Columns == nil || len(o.Columns) == width && !slices.ContainsFunc(o.Columns, outside))
}
