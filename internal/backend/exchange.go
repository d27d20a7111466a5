package backend

import "slices"

// The ops of a plan that is one rank's share of a model. Families write none but Select.

// Peers connects the ranks of a job. All of them make the same calls in the same order.
//
// In both gathers, parts has sizes[r] bytes for each rank r in turn, of which the caller has filled its own.
type Peers interface {
	Rank() int
	// AllGather fills in the other ranks' parts.
	AllGather(parts []byte, sizes []int) error
	// Gather does so on rank 0 alone.
	Gather(parts []byte, sizes []int) error
}

// Span is the range from From up to To.
type Span struct{ From, To int }

// Spans is a set of columns, in rising order.
type Spans []Span

// Len counts the columns.
func (s Spans) Len() (n int) {
	for _, span := range s {
		n += span.To - span.From
	}
	return n
}

func (s Spans) within(width int) bool {
	return !slices.ContainsFunc(s, func(span Span) bool { return span.From < 0 || span.To <= span.From || span.To > width })
}

// Select keeps some columns.
type Select struct {
	In, Out Value
	Columns Spans
}

// Gather joins the columns that the ranks hold. On a rank that holds none, In is any value with the same rows.
type Gather struct {
	In, Out Value
	Columns []Spans // of Out, that each rank's In has
	// Quantised promises that only quantised products read Out, and that no span cuts a block of
	// activations. The ranks then quantise their own columns, and exchange those.
	Quantised bool
	ToFirst   bool // only rank 0 gets Out; on the others it is one undefined column
	Peers     Peers
}

// GatherExperts completes the Out of an Experts op that has only this rank's experts. On a rank that
// has none, In is Routes.
type GatherExperts struct {
	In, Routes, Out Value
	Owned           []Span // the numbers of each rank's experts
	Peers           Peers
}

// SharedEmbed is Embed from a table whose rows are spread over the ranks.
type SharedEmbed struct {
	Out   Value
	Table *Matrix // this rank's rows, or nil
	Owned []Span  // each rank's tokens
	Peers Peers
}

// Operands implements Op.
func (o Select) Operands() ([]Value, Value) { return []Value{o.In}, o.Out }

// Operands implements Op.
func (o Gather) Operands() ([]Value, Value) { return []Value{o.In}, o.Out }

// Operands implements Op.
func (o GatherExperts) Operands() ([]Value, Value) { return []Value{o.In, o.Routes}, o.Out }

// Operands implements Op.
func (o SharedEmbed) Operands() ([]Value, Value) { return nil, o.Out }

// Matrices implements Weighted.
func (o SharedEmbed) Matrices() []*Matrix {
	if o.Table == nil {
		return nil
	}
	return []*Matrix{o.Table}
}

func (SharedEmbed) readsRuns() {}

func (o Select) fits(p *Plan) bool {
	return o.Columns.within(p.Widths[o.In]) && o.Columns.Len() == p.Widths[o.Out]
}

func (o Gather) fits(p *Plan) bool {
	rank := o.Peers.Rank()
	if own := o.Columns[rank].Len(); own > 0 && own != p.Widths[o.In] {
		return false
	}
	return o.ToFirst && rank > 0 || slices.Concat(o.Columns...).within(p.Widths[o.Out])
}

func (o GatherExperts) fits(p *Plan) bool {
	return divides(p.Widths[o.Routes]/2, p.Widths[o.Out]) && (o.In == o.Routes || p.sameWidth(o.In, o.Out))
}

func (o SharedEmbed) fits(p *Plan) bool {
	own := o.Owned[o.Peers.Rank()]
	if o.Table == nil {
		return own.From == own.To
	}
	return o.Table.Rows == own.To-own.From && o.Table.Cols == p.Widths[o.Out]
}
