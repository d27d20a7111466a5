package checkpoint

import (
	"slices"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/quant"
)

// Tensor is what package nn reads under one name: a matrix, a layer's experts, the shards of a table,
// or a small tensor held as a float32 matrix.
type Tensor struct {
	Name  string
	Shape []int
	Parts []*backend.Matrix // their rows, end to end, are the tensor
	Whole string            // the file's name for the one mapped tensor that holds them all, if there is one
}

// Bytes returns the size of a matrix in the type that it is computed in.
func Bytes(m *backend.Matrix) int64 { return int64(m.Rows) * int64(m.Type.RowBytes(m.Cols)) }

// FloatTensor holds values so that each index of the first dimension is a row.
func FloatTensor(name string, shape []int, values []float32) Tensor {
	data := make([]byte, quant.F32.RowBytes(len(values)))
	quant.Encode(quant.F32, data, values)
	return Tensor{Name: name, Shape: shape, Parts: []*backend.Matrix{{
		Name: name, Rows: shape[0], Cols: len(values) / shape[0], Stored: quant.F32, Type: quant.F32, Data: data,
	}}}
}

// Inverse returns the permutation that undoes another.
func Inverse(permutation []int32) []int32 {
	undo := slices.Clone(permutation)
	for i, to := range permutation {
		undo[to] = int32(i)
	}
	return undo
}
