package model

import (
	"cmp"
	"slices"

	"github.com/idem-llm/idem/internal/base/quant"
)

// TypeSummary counts a model's tensors of one type.
type TypeSummary struct {
	Type           quant.Type
	Tensors        int
	Weights, Bytes int64
}

// Types sums up the tensors by the type they are computed in, with the most bytes first.
func (m *Model) Types() []TypeSummary {
	var all []TypeSummary
	for _, t := range m.loader.tensors {
		for n, part := range t.parts {
			i := slices.IndexFunc(all, func(s TypeSummary) bool { return s.Type == part.Type })
			if i < 0 {
				i, all = len(all), append(all, TypeSummary{Type: part.Type})
			}
			if n == 0 || part.Type != t.parts[0].Type { // experts of one type count as one tensor, as in a GGUF
				all[i].Tensors++
			}
			all[i].Weights += int64(part.Rows) * int64(part.Cols)
			all[i].Bytes += matrixBytes(part)
		}
	}
	slices.SortStableFunc(all, func(a, b TypeSummary) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return all
}

// QuantisedInVain reports whether Options.Quantize met quantised matrices, and changed no others.
func (m *Model) QuantisedInVain() bool {
	if m.loader.recipe.name == "" {
		return false
	}
	quantised, changed := false, false
	for _, matrix := range m.loader.mapped() {
		quantised, changed = quantised || !matrix.Stored.IsFloat(), changed || matrix.Type != matrix.Stored
	}
	return quantised && !changed
}
