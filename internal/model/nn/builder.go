// Package nn writes plans. It has the blocks that model families are assembled from.
//
// Blocks name tensors as GGUF does and expect them in one form, whatever their file's conventions:
// a norm's gain is what multiplies, rotary pairs are (i, i+R/2), and ssm_a is -exp(A_log).
package nn

import (
	"fmt"

	"github.com/idem-llm/idem/internal/backend"
)

// Weights supplies tensors by name, and fails when one is missing or has another shape.
type Weights interface {
	Matrix(name string, rows, cols int) (*backend.Matrix, error)
	// Stack returns count matrices of one shape: a layer's experts.
	Stack(name string, count, rows, cols int) ([]*backend.Matrix, error)
	// Table returns the shards of a matrix that has at least so many rows.
	Table(name string, leastRows, cols int) ([]*backend.Matrix, error)
	// Floats returns the values of a small tensor.
	Floats(name string, shape ...int) ([]float32, error)
}

// Builder appends ops to a plan. After the first error it reads nothing more, so blocks need no checks.
type Builder struct {
	*writing
	*source
	prefix  string        // of tensor names
	sharing bool          // the planes are a drafter's, and so have names
	origin  backend.Value // the input of the first layer
}

type writing struct {
	plan    backend.Plan
	planes  backend.Plane
	storage backend.Storage
	turned  map[turned]backend.Value
	err     error
}

func newWriting(storage backend.Storage) *writing {
	return &writing{storage: storage, turned: map[turned]backend.Value{}}
}

// source reads each tensor once, so that a matrix which two plans use is packed once.
type source struct {
	weights  Weights
	eps      float32
	rotation *Rotation
	matrices map[string]*backend.Matrix
	stacks   map[string][]*backend.Matrix
	small    map[string][]float32
}

func newSource(w Weights, eps float32, rotation *Rotation) *source {
	return &source{w, eps, rotation, map[string]*backend.Matrix{}, map[string][]*backend.Matrix{}, map[string][]float32{}}
}

// plane names the next plane.
func (b Builder) plane() backend.Plane {
	if !b.sharing {
		return 0
	}
	b.planes++
	return b.planes
}

// layer returns a builder of the same plan that reads layer i's tensors.
func (b Builder) layer(i int) Builder {
	b.prefix = fmt.Sprintf("blk.%d.", i)
	return b
}

func (b Builder) width(v backend.Value) int { return b.plan.Widths[v] }

func (b Builder) newValue(width int) backend.Value {
	b.plan.Widths = append(b.plan.Widths, width)
	return backend.Value(len(b.plan.Widths) - 1)
}

// emit appends op and returns its result.
func (b Builder) emit(op backend.Op) backend.Value {
	b.plan.Ops = append(b.plan.Ops, op)
	_, out := op.Operands()
	return out
}

func (b Builder) matrix(name string, rows, cols int) *backend.Matrix {
	if name = b.prefix + name + ".weight"; b.err == nil && b.matrices[name] == nil {
		b.matrices[name], b.err = b.weights.Matrix(name, rows, cols)
	}
	if b.err != nil {
		return &backend.Matrix{} // no rows, so that an unconfirmed size allocates nothing
	}
	return b.matrices[name]
}

func (b Builder) stack(name string, count, rows, cols int) []*backend.Matrix {
	if name = b.prefix + name + ".weight"; b.err == nil && b.stacks[name] == nil {
		b.stacks[name], b.err = b.weights.Stack(name, count, rows, cols)
	}
	return b.stacks[name]
}

func (b Builder) floats(name string, shape ...int) []float32 {
	if name = b.prefix + name; b.err == nil && b.small[name] == nil {
		b.small[name], b.err = b.weights.Floats(name, shape...)
	}
	return b.small[name]
}

func (b Builder) multiply(m *backend.Matrix, bias []float32, x backend.Value) backend.Value {
	return b.emit(backend.Linear{In: b.rotation.apply(b, m, x), Out: b.newValue(m.Rows), Weight: m, Bias: bias})
}

func (b Builder) linear(name string, rows int, x backend.Value) backend.Value {
	return b.affine(name, rows, false, x)
}

func (b Builder) affine(name string, rows int, hasBias bool, x backend.Value) backend.Value {
	m := b.matrix(name, rows, b.width(x))
	var bias []float32
	if hasBias {
		bias = b.floats(name+".bias", rows)
	}
	return b.multiply(m, bias, x)
}

// norm normalises each run of size columns.
func (b Builder) norm(name string, size int, x backend.Value) backend.Value {
	return b.emit(backend.Norm{In: x, Out: b.newValue(b.width(x)), Gain: b.floats(name+".weight", size), Eps: b.eps})
}

func (b Builder) gate(f backend.Activation, gate, x backend.Value) backend.Value {
	return b.emit(backend.Gate{Gate: gate, In: x, Out: b.newValue(b.width(x)), Activation: f})
}

func (b Builder) scale(factor float32, x backend.Value) backend.Value {
	return b.emit(backend.Scale{In: x, Out: b.newValue(b.width(x)), Factor: factor})
}

func (b Builder) pick(x backend.Value) backend.Value {
	return b.emit(backend.Pick{In: x, Out: b.newValue(b.width(x))})
}

func (b Builder) concat(parts ...backend.Value) backend.Value {
	width := 0
	for _, part := range parts {
		width += b.width(part)
	}
	return b.emit(backend.Concat{In: parts, Out: b.newValue(width)})
}

func (b Builder) add(x, y backend.Value) backend.Value {
	return b.emit(backend.Add{A: x, B: y, Out: b.newValue(b.width(x))})
}
