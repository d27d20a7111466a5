// Package weights holds what the model file formats share: tensors, mapped files and checks.
package weights

import (
	"errors"
	"fmt"

	"github.com/idem-llm/idem/internal/base/quant"
)

// MaxElements bounds the weights in one tensor, which keeps every size clear of overflow.
const MaxElements = 1 << 40

// ErrNoTensor is wrapped by Source.Tensor when the name is not among Names.
var ErrNoTensor = errors.New("no tensor")

// Tensor is an array as it lies in its file.
type Tensor struct {
	Name  string
	Type  quant.Type
	Shape []int  // row-major: a matrix is [outputs, inputs]
	Data  []byte // read-only, of any alignment, and valid until its Source is closed
}

// Source is a set of named tensors. All but Close may be called from several goroutines.
type Source interface {
	// Names lists every tensor, sorted, in a slice of the caller's own.
	Names() []string
	Tensor(name string) (Tensor, error)
	// Files lists the paths that hold the tensors.
	Files() []string
	// Stamps and Check are those of FileSet.
	Stamps() []Stamp
	Check(sameContent func() bool) error
	Close() error
}

// Elements returns the product of a shape, and refuses one that is empty or oversized.
func Elements(shape []int) (int, error) {
	elements := 1
	for _, n := range shape {
		if n < 1 || n > MaxElements/elements {
			return 0, fmt.Errorf("shape %v does not hold between 1 and %d weights", shape, MaxElements)
		}
		elements *= n
	}
	return elements, nil
}

// Size returns the bytes that a tensor takes. It refuses an unsupported type, an empty or oversized
// shape, and rows that are not whole blocks.
func Size(t quant.Type, shape []int) (int, error) {
	if !t.InGGUF() {
		return 0, fmt.Errorf("%v is not supported; use a file made of %s", t, quant.SupportedNames())
	}
	elements, err := Elements(shape)
	if err != nil {
		return 0, err
	}
	row := 1
	if len(shape) > 0 {
		row = shape[len(shape)-1]
	}
	if row%t.BlockSize() != 0 {
		return 0, fmt.Errorf("rows of %d weights are not whole %v blocks of %d", row, t, t.BlockSize())
	}
	return t.RowBytes(elements), nil
}
