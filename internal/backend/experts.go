package backend

// Route chooses each row's experts. It takes the softmax of In and keeps the Top largest, the lower
// index on a tie. A row of Out has the chosen experts' numbers, rising, and then their weights.
type Route struct {
	In, Out   Value
	Top       int
	Normalise bool // the weights are divided by their sum
}

// Experts runs the experts that a Route chose, each of them Down·(SiLU(Gate·In) ⊙ Up·In). A row of Out
// has their results end to end, in the route's order.
type Experts struct {
	In, Routes, Out Value
	// Experts has one entry for each number. An entry without matrices is another rank's, and its part
	// of Out is left undefined.
	Experts []Expert
}

// Expert is the weights of one gated feed-forward block.
type Expert struct{ Gate, Up, Down *Matrix }

// Mix sums the results of Experts by their route's weights, in the route's order.
type Mix struct{ In, Routes, Out Value }

// Operands implements Op.
func (o Route) Operands() ([]Value, Value) { return []Value{o.In}, o.Out }

// Operands implements Op.
func (o Experts) Operands() ([]Value, Value) { return []Value{o.In, o.Routes}, o.Out }

// Operands implements Op.
func (o Mix) Operands() ([]Value, Value) { return []Value{o.In, o.Routes}, o.Out }
