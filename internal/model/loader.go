package model

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/files/gguf"
)

// format translates between a file format's tensors and those that package nn asks for.
type format interface {
	name() string
	// storedName is the file's name for a tensor.
	storedName(name string) string
	// partName is the file's name for expert or shard i, where it keeps them one by one.
	partName(name string, i int) string
	has(storedName string) bool
	// matrices reads a stored tensor of count matrices. With rows of 0, the one matrix may have any number.
	matrices(storedName string, count, rows, cols int) (storedMatrices, error)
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

// loader implements nn.Weights over a checkpoint, and keeps a list of what it hands out.
type loader struct {
	*checkpoint
	recipe  recipe
	tensors []tensor
	read    map[string]bool // by stored name
}

// fresh returns a loader that has handed out nothing.
func (c *checkpoint) fresh(r recipe) *loader {
	return &loader{checkpoint: c, recipe: r, read: map[string]bool{}}
}

func (l *loader) Matrix(name string, rows, cols int) (*backend.Matrix, error) {
	t := tensor{name: name, shape: []int{rows, cols}}
	if err := l.readWhole(&t, 1, rows, cols); err != nil {
		return nil, err
	}
	t.parts[0].RowIndex = l.format.rowIndex(name, rows)
	return l.handOut(t)[0], nil
}

func (l *loader) Stack(name string, count, rows, cols int) ([]*backend.Matrix, error) {
	t, read := tensor{name: name, shape: []int{count, rows, cols}}, l.readWhole
	if l.format.has(l.format.partName(name, 0)) {
		read = l.readParts
	}
	if err := read(&t, count, rows, cols); err != nil {
		return nil, err
	}
	return l.handOut(t), nil
}

func (l *loader) Table(name string, leastRows, cols int) ([]*backend.Matrix, error) {
	t, read, shards := tensor{name: name, shape: []int{0, cols}}, l.readWhole, 0
	for ; l.format.has(l.format.partName(name, shards)); shards++ {
		read = l.readParts
	}
	if err := read(&t, max(shards, 1), 0, cols); err != nil {
		return nil, err
	}
	for _, part := range t.parts {
		t.shape[0] += part.Rows
	}
	if t.shape[0] < leastRows {
		last := t.parts[len(t.parts)-1].Name
		return nil, fmt.Errorf("the table that ends with tensor %s has %d rows, but the configuration needs %d", last, t.shape[0], leastRows)
	}
	return l.handOut(t), nil
}

// readWhole takes t's parts from one stored tensor, which may hold other rows too.
func (l *loader) readWhole(t *tensor, count, rows, cols int) error {
	t.whole = l.format.storedName(t.name)
	module := moduleOf(t.name)
	whole, before, after := l.config.joined(module)
	if joined := l.format.storedName(strings.Replace(t.name, module, whole, 1)); !l.format.has(t.whole) && l.format.has(joined) {
		t.whole = joined
	} else {
		before, after = 0, 0
	}
	s, err := l.matrices(t.whole, count, before+rows+after, cols)
	for i := 0; i < count && err == nil; i++ {
		each := s.Rows / count
		t.parts = append(t.parts, s.cut(i, i*each+before, each-before-after))
	}
	return err
}

// readParts takes each of t's parts from a stored tensor of its own.
func (l *loader) readParts(t *tensor, count, rows, cols int) error {
	for i := range count {
		s, err := l.matrices(l.format.partName(t.name, i), 1, rows, cols)
		if err != nil {
			return err
		}
		t.parts = append(t.parts, s.cut(0, 0, s.Rows))
	}
	return nil
}

func (l *loader) matrices(stored string, count, rows, cols int) (storedMatrices, error) {
	s, err := l.format.matrices(stored, count, rows, cols)
	for _, name := range s.tensors {
		l.read[name] = true
	}
	return s, err
}

// handOut gives t's parts the names and types that they have in every format.
func (l *loader) handOut(t tensor) []*backend.Matrix {
	for i, m := range t.parts {
		if m.Name = t.name; len(t.parts) > 1 {
			m.Name = fmt.Sprintf("%s[%d]", t.name, i)
		}
		m.Type = l.recipe.typeOf(&l.config, t.name, m.Stored, m.Cols)
	}
	l.tensors = append(l.tensors, t)
	return t.parts
}

func (l *loader) Floats(name string, shape ...int) ([]float32, error) {
	stored := l.format.storedName(name)
	values, err := readFloats(l.source, stored, shape...)
	if err != nil {
		return nil, err
	}
	if index := l.format.rowIndex(name, len(values)); index != nil {
		values = gather(values, index)
	}
	l.format.settle(name, values)
	if !within(values, math.MaxFloat32) {
		return nil, fmt.Errorf("tensor %s has a value that is not finite", stored)
	}
	l.tensors, l.read[stored] = append(l.tensors, floatTensor(name, shape, values)), true
	return values, nil
}

// mapped returns the matrices that have been handed out and lie in files. The plan itself holds the rest.
func (l *loader) mapped() []*backend.Matrix {
	var matrices []*backend.Matrix
	for _, t := range l.tensors {
		if t.parts[0].Release != nil {
			matrices = append(matrices, t.parts...)
		}
	}
	return matrices
}

// unread returns the stored names of the tensors that have not been handed out.
func (l *loader) unread() []string {
	return slices.DeleteFunc(l.source.Names(), func(name string) bool { return l.read[name] || scalesActivations(name) })
}

// scalesActivations knows the tensors of engines that round activations, keys or values to a scale fixed in advance.
func scalesActivations(name string) bool {
	return slices.Contains([]string{"input_scale", "input_global_scale", "k_scale", "v_scale"}, name[strings.LastIndexByte(name, '.')+1:])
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

// gather returns src[index[i]] for each i.
func gather(src []float32, index []int32) []float32 {
	dst := make([]float32, len(index))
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

// moduleOf returns attn_q for blk.3.attn_q.weight or blk.3.attn_q.bias.
func moduleOf(name string) string {
	_, rest, _ := cutLayer(name)
	return strings.TrimSuffix(strings.TrimSuffix(rest, ".weight"), ".bias")
}
