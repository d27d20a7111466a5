// Package onnx reads as much of an ONNX model as it takes to find its weights: the nodes with their
// integer attributes, and where each initializer's bytes lie. It reads none of those bytes.
package onnx

import (
	"cmp"
	"errors"
	"strconv"
)

// Limits, each far above any real model.
const (
	maxDepth   = 8       // of graphs within graphs
	maxNumbers = 1 << 22 // keys, lengths and values in the parts that are read
	maxText    = 4096
	maxDims    = 8
	maxBytes   = 1 << 48 // of a tensor or an offset, which keeps sums of them from overflowing
)

// DataType is the type of a tensor's elements.
type DataType int

// The types that hold weights.
const (
	Float32  DataType = 1
	Uint8    DataType = 2
	Float16  DataType = 10
	BFloat16 DataType = 16
)

// Size returns the bytes of one element, or 0 for any other type.
func (t DataType) Size() int {
	switch t {
	case Float32:
		return 4
	case Float16, BFloat16:
		return 2
	case Uint8:
		return 1
	}
	return 0
}

// Graph is a model's graph, joined with those inside it, such as the branches of an If.
type Graph struct {
	Nodes []Node
	// Tensors are the initializers that have values. Of several with one name, the first counts.
	Tensors map[string]Tensor
}

// Node is one operation.
type Node struct {
	Name, Op string
	Inputs   []string       // an omitted one is empty
	Ints     map[string]int // its attributes that are one integer
}

// Tensor is an initializer. Nothing here has been checked against the file that it names.
type Tensor struct {
	Type DataType
	Dims []int
	// Location is the file with its bytes, as the model spells it, or empty for the model's own.
	Location     string
	Offset, Size int // Size is 0 if the values are a list of numbers instead, which is not read
}

// Parse reads a ModelProto.
func Parse(data []byte) (*Graph, error) {
	p := &parser{data: data}
	var g *Graph
	for f := range p.message(span{0, len(data)}) {
		if f.number == 7 && f.delimited {
			g = &Graph{Tensors: map[string]Tensor{}}
			p.graph(g, f.span, 1)
		}
	}
	if p.err != nil {
		return nil, p.err
	}
	if g == nil {
		return nil, errors.New("the file holds no graph")
	}
	return g, nil
}

func (p *parser) graph(g *Graph, s span, depth int) {
	if depth > maxDepth {
		p.fail(s.start, "graphs are nested more than %d deep", maxDepth)
	}
	for f := range p.message(s) {
		switch f.number {
		case 1:
			if n := p.node(g, f.span, depth); n.Op != "" {
				g.Nodes = append(g.Nodes, n)
			}
		case 5:
			name, t, hasValues := p.tensor(f.span)
			if _, known := g.Tensors[name]; hasValues && !known {
				g.Tensors[name] = t
			}
		}
	}
}

func (p *parser) node(g *Graph, s span, depth int) (n Node) {
	for f := range p.message(s) {
		switch f.number {
		case 1:
			n.Inputs = append(n.Inputs, p.text(f))
		case 3:
			n.Name = p.text(f)
		case 4:
			n.Op = p.text(f)
		case 5:
			p.attribute(g, &n, f.span, depth)
		}
	}
	return n
}

func (p *parser) attribute(g *Graph, n *Node, s span, depth int) {
	name, value, isInt := "", 0, false
	for f := range p.message(s) {
		switch f.number {
		case 1:
			name = p.text(f)
		case 3:
			value, isInt = int(f.value), true
		case 6, 11:
			p.graph(g, f.span, depth+1)
		}
	}
	if !isInt {
		return
	}
	if n.Ints == nil {
		n.Ints = map[string]int{}
	}
	n.Ints[name] = value
}

// tensor finds no values in a placeholder, which has no dimensions or an empty one.
func (p *parser) tensor(s span) (name string, t Tensor, hasValues bool) {
	var raw span
	var outside Tensor
	external, listed, elements := false, false, 1
	addDim := func(n uint64) {
		if n > maxBytes/uint64(max(elements, 1)) || len(t.Dims) == maxDims {
			p.fail(s.start, "a tensor has more than %d elements or %d dimensions", maxBytes, maxDims)
			return
		}
		t.Dims, elements = append(t.Dims, int(n)), elements*int(n)
	}
	for f := range p.message(s) {
		switch f.number {
		case 1:
			if !f.delimited {
				addDim(f.value)
			}
			for f.start < f.end && p.err == nil {
				addDim(p.varint(&f.span))
			}
		case 2:
			t.Type = DataType(f.value)
		case 4, 5, 7, 10, 11:
			listed = true
		case 8:
			name = p.text(f)
		case 9:
			raw = f.span
		case 13:
			p.externalEntry(&outside, f.span)
		case 14:
			external = f.value == 1
		}
	}
	switch {
	case len(t.Dims) == 0 || elements == 0:
		return name, t, false
	case !external:
		t.Offset, t.Size = raw.start, raw.end-raw.start
	case outside.Location == "":
		p.fail(s.start, "tensor %.100q is external, but names no file", name)
	default:
		t.Location, t.Offset, t.Size = outside.Location, outside.Offset, cmp.Or(outside.Size, elements*t.Type.Size())
	}
	return name, t, listed || t.Size > 0
}

func (p *parser) externalEntry(t *Tensor, s span) {
	var key, value string
	for f := range p.message(s) {
		switch f.number {
		case 1:
			key = p.text(f)
		case 2:
			value = p.text(f)
		}
	}
	number := func() int {
		n, err := strconv.ParseUint(value, 10, 64)
		if err != nil || n > maxBytes {
			p.fail(s.start, "the %s %.40q is no number from 0 to %d", key, value, maxBytes)
			return 0
		}
		return int(n)
	}
	switch key {
	case "location":
		t.Location = value
	case "offset":
		t.Offset = number()
	case "length":
		t.Size = number()
	}
}
