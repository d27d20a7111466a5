package checkpoint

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
func (l *Loader) Types() []TypeSummary {
	var all []TypeSummary
	for _, t := range l.Loaded {
		for n, part := range t.Parts {
			i := slices.IndexFunc(all, func(s TypeSummary) bool { return s.Type == part.Type })
			if i < 0 {
				i, all = len(all), append(all, TypeSummary{Type: part.Type})
			}
			if n == 0 || part.Type != t.Parts[0].Type { // experts of one type count as one tensor, as in a GGUF
				all[i].Tensors++
			}
			all[i].Weights += int64(part.Rows) * int64(part.Cols)
			all[i].Bytes += Bytes(part)
		}
	}
	slices.SortStableFunc(all, func(a, b TypeSummary) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return all
}

// QuantisedInVain reports whether the recipe met quantised matrices, and changed no others.
func (l *Loader) QuantisedInVain() bool {
	if l.Recipe.Name == "" {
		return false
	}
	quantised, changed := false, false
	for _, matrix := range l.Mapped() {
		quantised, changed = quantised || !matrix.Stored.IsFloat(), changed || matrix.Type != matrix.Stored
	}
	return quantised && !changed
}
