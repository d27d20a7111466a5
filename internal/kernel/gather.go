package kernel

import "github.com/idem-llm/idem/internal/kernel/layout"

// CopyRow fills the first row of q, of the given width, from that of src.
func (q Quantised) CopyRow(src Quantised, width int) {
	type record = [layout.RecordBytes]byte
	for block := range width / layout.Block {
		*(*record)(q.data[block*q.blockStride:]) = record(src.data[block*src.blockStride:])
	}
}
