package nn

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/idem-llm/idem/internal/backend"
)

// Rotation describes matrices whose rows were turned by a Hadamard transform before they were quantised.
// A product turns its input alike, and a lookup turns the row back. Nil turns nothing.
type Rotation struct {
	Block    int
	Signs    map[int][]float32 // by the width of the row; nil if all are +1
	Matrices map[string]bool   // by name
	// Grouped, if not nil, is the order in which ssm_out's columns take its input.
	Grouped []int32
}

// turned names a value that has been rotated, so that the matrices which read it share the result.
type turned struct {
	in      backend.Value
	grouped bool
}

// apply returns the input for a product of m and x.
func (r *Rotation) apply(b Builder, m *backend.Matrix, x backend.Value) backend.Value {
	if r == nil || !r.Matrices[m.Name] {
		return x
	}
	key := turned{x, r.Grouped != nil && strings.HasSuffix(m.Name, ".ssm_out.weight")}
	if _, ok := b.turned[key]; !ok {
		op := r.transform(b, m, x)
		if key.grouped {
			op.Columns = r.Grouped
		}
		b.turned[key] = b.Emit(op)
	}
	return b.turned[key]
}

// undo returns the rows x of a table in the basis of the residual.
func (r *Rotation) undo(b Builder, table *backend.Matrix, x backend.Value) backend.Value {
	if r == nil || !r.Matrices[table.Name] {
		return x
	}
	op := r.transform(b, table, x)
	op.SignsLast = true
	return b.Emit(op)
}

// LikeEmbedding turns rows that take the place of the embedding's as its table was turned, since the decoder undoes that.
func (r *Rotation) LikeEmbedding(b Builder, x backend.Value) backend.Value {
	return r.apply(b, &backend.Matrix{Name: "token_embd.weight", Cols: b.Width(x)}, x)
}

func (r *Rotation) transform(b Builder, m *backend.Matrix, x backend.Value) backend.Hadamard {
	signs := r.Signs[m.Cols]
	if m.Cols%r.Block != 0 {
		b.err = cmp.Or(b.err, fmt.Errorf("tensor %s has rows of %d, which are not whole Hadamard blocks of %d", m.Name, m.Cols, r.Block))
	} else if r.Signs != nil && signs == nil {
		b.err = cmp.Or(b.err, fmt.Errorf("tensor %s has rows of %d, for which the Hadamard rotation has no signs", m.Name, m.Cols))
	}
	return backend.Hadamard{In: x, Out: b.NewValue(m.Cols), Block: r.Block, Signs: signs}
}
