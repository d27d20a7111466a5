package model

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/quant"
	"github.com/idem-llm/idem/internal/model/nn"
)

// exportTensor returns a folder's tensor as a GGUF holds it, followed by its scales if it has any.
func (c *config) exportTensor(t tensor) ([]tensor, error) {
	target, module := ggufFormat{config: c}, moduleOf(t.name)
	out := tensor{name: target.storedName(t.name), shape: t.shape}
	if module == "ffn_gate_inp_shexp" {
		out.shape = t.shape[1:]
	}
	var scales []float32
	for _, part := range t.parts {
		m := *part
		if !m.Type.InGGUF() {
			return nil, fmt.Errorf("tensor %s is %v, which a GGUF cannot hold; convert from the model's float weights", m.Name, m.Type)
		}
		if first := t.parts[0]; m.Type != first.Type {
			return nil, fmt.Errorf("tensor %s is %v and %s is %v, but a GGUF holds them as one", first.Name, first.Type, m.Name, m.Type)
		}
		if chooses(t.name) && m.Type.IsFloat() {
			m.Type = quant.F32 // as llama.cpp expects its routers
		}
		m.RowIndex = inverse(target.rowIndex(t.name, m.Rows))
		if c.family.hybrid {
			if err := tileValueHeads(&m, module, c.delta); err != nil {
				return nil, err
			}
		}
		out.parts, scales = append(out.parts, &m), append(scales, cmp.Or(m.Scale, 1))
	}
	if t.parts[0].Scale == 0 {
		return []tensor{out}, nil
	}
	return []tensor{out, floatTensor(scaleName(out.name), []int{len(scales)}, scales)}, nil
}

func inverse(permutation []int32) []int32 {
	undo := slices.Clone(permutation)
	for i, to := range permutation {
		undo[to] = int32(i)
	}
	return undo
}

// tiledHeads maps a GGUF's value heads, of which head i belongs to key head i mod KeyHeads, to a folder's.
func tiledHeads(d nn.GatedDelta) []int32 {
	heads := make([]int32, d.ValueHeads)
	for i := range heads {
		heads[i] = int32(i%d.KeyHeads*(d.ValueHeads/d.KeyHeads) + i/d.KeyHeads)
	}
	return heads
}

// runIndex widens an index of runs to one of their elements.
func runIndex(runs []int32, size int) []int32 {
	index := make([]int32, len(runs)*size)
	for i := range index {
		index[i] = runs[i/size]*int32(size) + int32(i%size)
	}
	return index
}

// tileValueHeads gives a module's value heads a GGUF's order.
func tileValueHeads(m *backend.Matrix, module string, d nn.GatedDelta) error {
	heads, size := tiledHeads(d), 1
	switch module {
	case "attn_qkv", "attn_gate", "ssm_conv1d":
		size = d.ValueDim
	case "ssm_alpha", "ssm_beta", "ssm_a", "ssm_dt":
	case "ssm_out":
		return reorderColumns(m, heads)
	default:
		return nil
	}
	// The heads are the last rows.
	start := int32(m.Rows - d.ValueHeads*size)
	m.RowIndex = runIndex([]int32{0}, int(start))
	for _, row := range runIndex(heads, size) {
		m.RowIndex = append(m.RowIndex, start+row)
	}
	return nil
}

// reorderColumns cuts each row into equal runs, and puts run order[i] in place i.
func reorderColumns(m *backend.Matrix, order []int32) error {
	if slices.IsSorted(order) {
		return nil
	}
	source, size := *m, m.Cols/len(order)
	if size%m.Stored.BlockSize() != 0 {
		return fmt.Errorf("tensor %s has heads of %d, which a GGUF reorders, but they are not whole blocks of %v", m.Name, size, m.Stored)
	}
	runBytes := m.Stored.RowBytes(size)
	m.Assemble = func(dst []byte, row int) {
		stored := source.StoredRow(row, make([]byte, len(dst)))
		for i, from := range order {
			copy(dst[i*runBytes:], stored[int(from)*runBytes:][:runBytes])
		}
	}
	return nil
}
