package main

import (
	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/tools/internal/probe"
)

// recordLimit adds the machine's rates, as they are now, to a row, with the speed that they would allow:
// the lesser of what arithmetic and memory do.
func (r *row) recordLimit(machine *probe.Machine, d *probe.Demand) {
	int8Peak, floatPeak, bandwidth := machine.Int8Peak(), machine.FloatPeak(), machine.Bandwidth()
	rows, depth, products := 1.0, generateTokens/2.0, d.Linear+d.Head
	switch r.Measure {
	case prefill:
		rows, depth, products = promptTokens, promptTokens/2, d.Linear
	case deepPrefill:
		rows, depth, products = promptTokens, depthTokens+promptTokens/2, d.Linear
	case deepDecode:
		depth += depthTokens + promptTokens
	case batchDecode:
		rows, depth = batchSequences, batchTokens/2
	}
	computing := products/int8Peak + depth*d.Attention/floatPeak
	reading := d.Weights(rows) / rows / bandwidth
	if rows < promptTokens { // each decoding row reads a state of its own
		reading += (d.Slot + depth*d.Page/backend.PageTokens) / bandwidth
	}
	r.Int8Peak, r.FloatPeak = append(r.Int8Peak, int8Peak), append(r.FloatPeak, floatPeak)
	r.Bandwidth, r.Limit = append(r.Bandwidth, bandwidth), append(r.Limit, 1/max(computing, reading))
}
