package weights

import (
	"cmp"
	"fmt"
	"slices"
)

// Extent is the place that a header claims for a tensor.
type Extent struct {
	Name         string
	Offset, Size uint64
}

// CheckExtents makes sure that tensors lie within size bytes of data and do not overlap.
func CheckExtents(extents []Extent, size int) error {
	sorted := slices.SortedFunc(slices.Values(extents), func(a, b Extent) int {
		return cmp.Or(cmp.Compare(a.Offset, b.Offset), cmp.Compare(a.Size, b.Size), cmp.Compare(a.Name, b.Name))
	})
	for i, e := range sorted {
		if e.Offset > uint64(size) || e.Size > uint64(size)-e.Offset {
			return Truncated(fmt.Sprintf("tensor %.100q", e.Name))
		}
		if i > 0 && sorted[i-1].Offset+sorted[i-1].Size > e.Offset {
			return fmt.Errorf("tensors %.100q and %.100q overlap", sorted[i-1].Name, e.Name)
		}
	}
	return nil
}

// Truncated is the error for a file that ends before the named part does.
func Truncated(part string) error {
	return fmt.Errorf("the file is truncated: it ends before the end of %s; download it again", part)
}
