package reference

import (
	"slices"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/mem"
)

// The ops between ranks. They exchange floats row by row, so every rank of a job must run this backend.

// exchange completes y, of which each rank has some columns.
func exchange(y []float32, columns []backend.Spans, collect func(parts []byte, sizes []int) error) error {
	var parts []float32
	sizes := make([]int, len(columns))
	for rank, spans := range columns {
		sizes[rank] = 4 * spans.Len()
		for _, span := range spans {
			parts = append(parts, y[span.From:span.To]...)
		}
	}
	err := collect(mem.Bytes(parts), sizes)
	scatter(y, parts, slices.Concat(columns...))
	return err
}

func scatter(y, x []float32, columns backend.Spans) {
	for _, span := range columns {
		x = x[copy(y[span.From:span.To], x):]
	}
}

// gather ignores op.Quantised, since quantising before or after gives the same blocks.
func gather(y []float32, op backend.Gather, x []float32) error {
	collect := op.Peers.AllGather
	if op.ToFirst {
		collect = op.Peers.Gather
	}
	if op.ToFirst && op.Peers.Rank() > 0 {
		y = make([]float32, slices.Concat(op.Columns...).Len())
	}
	scatter(y, x, op.Columns[op.Peers.Rank()])
	return exchange(y, op.Columns, collect)
}

func owner(owned []backend.Span, n int) int {
	return slices.IndexFunc(owned, func(span backend.Span) bool { return n < span.To })
}

func gatherExperts(y []float32, op backend.GatherExperts, x, route []float32) error {
	numbers, columns := route[:len(route)/2], make([]backend.Spans, len(op.Owned))
	width := len(y) / len(numbers)
	for place, number := range numbers {
		rank := owner(op.Owned, int(number))
		columns[rank] = append(columns[rank], backend.Span{From: place * width, To: (place + 1) * width})
	}
	copy(y, x)
	return exchange(y, columns, op.Peers.AllGather)
}

func sharedEmbed(y []float32, op backend.SharedEmbed, token int) error {
	rank, columns := owner(op.Owned, token), make([]backend.Spans, len(op.Owned))
	columns[rank] = backend.Spans{{To: len(y)}}
	if rank == op.Peers.Rank() {
		lookUp(y, op.Table, token-op.Owned[rank].From)
	}
	return exchange(y, columns, op.Peers.AllGather)
}
