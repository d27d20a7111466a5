package model

import (
	"strings"

	"github.com/idem-llm/idem/internal/files/gguf"
)

// ggufFormat implements format for GGUF as llama.cpp's converter writes it.
type ggufFormat struct {
	config *config
	file   *gguf.File
}

func (ggufFormat) name() string { return "GGUF" }

func (f ggufFormat) storedName(name string) string {
	if other := f.config.family.gguf.ffnNorm; other != "" {
		return strings.Replace(name, ".ffn_norm.", "."+other+".", 1)
	}
	return name
}

func (ggufFormat) partName(string, int) string { return "" }

func (f ggufFormat) has(name string) bool { return name != "" && hasTensor(f.file, name) }

// scaleName is that of the tensor which multiplies the products of a matrix.
func scaleName(matrix string) string { return strings.TrimSuffix(matrix, ".weight") + ".scale" }

func (f ggufFormat) matrices(name string, count, rows, cols int) (storedMatrices, error) {
	s, err := plainMatrices(f.file, name, count, rows, cols)
	if scales := scaleName(name); err == nil && f.has(scales) {
		s.tensors = append(s.tensors, scales)
		s.scales, err = readScales(f.file, scales, count)
	}
	return s, err
}

func (f ggufFormat) rowIndex(name string, rows int) []int32 {
	if module := moduleOf(name); !f.config.family.gguf.pairsNeighbours || module != "attn_q" && module != "attn_k" {
		return nil
	}
	headDim, pairs := f.config.attention.HeadDim, f.config.attention.Rope.Dim/2
	index := make([]int32, rows)
	for row := range index {
		index[row] = int32(row)
		if i := row % headDim; i < 2*pairs {
			index[row] = int32(row - i + 2*(i%pairs) + i/pairs)
		}
	}
	return index
}

func (ggufFormat) settle(string, []float32) {}

// ignores skips the multi-token head, and what is read with the configuration.
func (f ggufFormat) ignores(name string) bool { return name == ggufDivisors || f.inMTP(name) }

// inMTP knows the head by its blocks, which follow the model's.
func (f ggufFormat) inMTP(name string) bool {
	layer, _, inLayer := cutLayer(name)
	blocks, _ := f.file.Int(f.config.family.gguf.architecture + ".block_count") // ggufConfig has checked it
	return inLayer && layer >= f.config.decoder.Layers && layer < blocks
}
