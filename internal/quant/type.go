// Package quant describes the GGML number formats and converts them to and from float32.
package quant

import "fmt"

// Type is a GGML type id, as stored in a GGUF file.
type Type uint32

// The types that idem computes with.
const (
	F32  Type = 0
	F16  Type = 1
	Q4_0 Type = 2
	Q4_1 Type = 3
	Q5_0 Type = 6
	Q5_1 Type = 7
	Q8_0 Type = 8
	Q4_K Type = 12
	Q5_K Type = 13
	Q6_K Type = 14
	BF16 Type = 30
)

type geometry struct {
	name           string
	weights, bytes int // in one block
}

var geometries = map[Type]geometry{
	F32:  {"F32", 1, 4},
	F16:  {"F16", 1, 2},
	BF16: {"BF16", 1, 2},
	Q4_0: {"Q4_0", 32, 18},
	Q4_1: {"Q4_1", 32, 20},
	Q5_0: {"Q5_0", 32, 22},
	Q5_1: {"Q5_1", 32, 24},
	Q8_0: {"Q8_0", 32, 34},
	Q4_K: {"Q4_K", 256, 144},
	Q5_K: {"Q5_K", 256, 176},
	Q6_K: {"Q6_K", 256, 210},
}

func (t Type) String() string {
	if g, ok := geometries[t]; ok {
		return g.name
	}
	return fmt.Sprintf("type %d", uint32(t))
}

// IsFloat reports whether t stores each weight as a plain float.
func (t Type) IsFloat() bool { return t == F32 || t == F16 || t == BF16 }

// BlockSize is the number of weights in one block.
func (t Type) BlockSize() int { return geometries[t].weights }

// BlockBytes is the size of one block.
func (t Type) BlockBytes() int { return geometries[t].bytes }

// RowBytes is the size of n weights, which must be whole blocks.
func (t Type) RowBytes(n int) int { return n / t.BlockSize() * t.BlockBytes() }
