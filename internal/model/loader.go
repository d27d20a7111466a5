package model

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/quant"
	"github.com/idem-llm/idem/internal/weights"
	"github.com/idem-llm/idem/internal/weights/gguf"
)

// format translates between a file format's tensors and those that package nn asks for.
type format interface {
	name() string
	// storedName is the file's name for a tensor.
	storedName(name string) string
	// rowIndex maps a tensor's rows to those in the file; nil is the identity.
	rowIndex(name string, rows int) []int32
	// settle turns a small tensor's stored values into those that are computed with.
	settle(name string, values []float32)
	// ignores reports whether a plan may leave the stored tensor unread.
	ignores(storedName string) bool
	// inMTP reports whether the stored tensor belongs to the multi-token head.
	inMTP(storedName string) bool
	// export returns the content of a GGUF of the model, given the tensors that its plans read.
	export(*Model, []tensor) (*gguf.Metadata, []tensor, error)
}

// tensor is a matrix, or a small tensor held as a float32 matrix.
type tensor struct {
	backend.Matrix
	shape   []int
	columns []int32 // maps each column to a column of Data; nil is the identity
}

func (t tensor) size() int64 { return int64(t.Rows) * int64(t.Type.RowBytes(t.Cols)) }

// floatTensor holds values so that each index of the first dimension is a row.
func floatTensor(name string, shape []int, values []float32) tensor {
	data := make([]byte, quant.F32.RowBytes(len(values)))
	quant.Encode(quant.F32, data, values)
	return tensor{shape: shape, Matrix: backend.Matrix{
		Name: name, Rows: shape[0], Cols: len(values) / shape[0], Stored: quant.F32, Type: quant.F32, Data: data,
	}}
}

// loader implements nn.Weights over a checkpoint, and keeps a list of what it hands out.
type loader struct {
	*checkpoint
	recipe  recipe
	tensors []tensor
}

// fresh returns a loader that has handed out nothing.
func (c *checkpoint) fresh(r recipe) *loader { return &loader{checkpoint: c, recipe: r} }

// findTensor returns a tensor of that shape. Formats differ in whether they list dimensions of 1.
func findTensor(source weights.Source, name string, shape ...int) (weights.Tensor, error) {
	t, err := source.Tensor(name)
	if errors.Is(err, weights.ErrNoTensor) {
		return t, fmt.Errorf("tensor %s is missing", name)
	}
	if err != nil {
		return t, namedError{err}
	}
	squeezed := func(s []int) []int { return slices.DeleteFunc(slices.Clone(s), func(n int) bool { return n == 1 }) }
	if !slices.Equal(squeezed(t.Shape), squeezed(shape)) {
		return t, fmt.Errorf("tensor %s has the shape %v, but the configuration needs %v", name, t.Shape, shape)
	}
	return t, nil
}

func readFloats(source weights.Source, name string, shape ...int) ([]float32, error) {
	t, err := findTensor(source, name, shape...)
	if err != nil {
		return nil, err
	}
	values := make([]float32, len(t.Data)/t.Type.BlockBytes()*t.Type.BlockSize())
	quant.Decode(t.Type, values, t.Data)
	return values, nil
}

func (l *loader) Matrix(name string, rows, cols int) (*backend.Matrix, error) {
	stored := l.format.storedName(name)
	t, err := findTensor(l.source, stored, rows, cols)
	if err != nil {
		return nil, err
	}
	if cols%t.Type.BlockSize() != 0 {
		return nil, fmt.Errorf("tensor %s has rows of %d, which are not whole blocks of %v", stored, cols, t.Type)
	}
	m := backend.Matrix{
		Name: name, Rows: rows, Cols: cols, Stored: t.Type, Type: l.recipe.typeOf(&l.config, name, t.Type, cols),
		Data: t.Data, RowIndex: l.format.rowIndex(name, rows), Release: weights.Release,
	}
	l.tensors = append(l.tensors, tensor{Matrix: m, shape: []int{rows, cols}})
	return &m, nil
}

func (l *loader) Floats(name string, shape ...int) ([]float32, error) {
	stored := l.format.storedName(name)
	values, err := readFloats(l.source, stored, shape...)
	if err != nil {
		return nil, err
	}
	if index := l.format.rowIndex(name, len(values)); index != nil {
		values = gather(make([]float32, len(values)), values, index)
	}
	l.format.settle(name, values)
	if !within(values, math.MaxFloat32) {
		return nil, fmt.Errorf("tensor %s has a value that is not finite", stored)
	}
	l.tensors = append(l.tensors, floatTensor(name, shape, values))
	return values, nil
}

// unread returns the stored names of the tensors that have not been handed out.
func (l *loader) unread() []string {
	read := map[string]bool{}
	for _, t := range l.tensors {
		read[l.format.storedName(t.Name)] = true
	}
	return slices.DeleteFunc(slices.Clone(l.source.Names()), func(name string) bool { return read[name] })
}

// checkAllRead refuses a tensor that the plan leaves out, since the file then means another model.
func (l *loader) checkAllRead() error {
	for _, name := range l.unread() {
		if !l.format.ignores(name) {
			return fmt.Errorf("tensor %.200q is no part of a %s model of this configuration", name, l.config.family.name)
		}
	}
	return nil
}

// gather sets each dst[i] to src[index[i]] and returns dst.
func gather(dst, src []float32, index []int32) []float32 {
	for i, from := range index {
		dst[i] = src[from]
	}
	return dst
}

// cutLayer splits a name such as blk.3.attn_q.weight. If it is in no layer, rest is all of it.
func cutLayer(name string) (layer int, rest string, ok bool) {
	after, inLayer := strings.CutPrefix(name, "blk.")
	number, rest, _ := strings.Cut(after, ".")
	layer, err := strconv.Atoi(number)
	if !inLayer || err != nil {
		return 0, name, false
	}
	return layer, rest, true
}
