package engine

import (
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
)

func TestTheIndexOfAFullCacheIsInThePlan(t *testing.T) {
	const page, sequence = 1 << 20, 3 << 20
	for _, c := range []struct{ state, disk, want int64 }{
		{1 << 30, 0, 1024 * indexEntryBytes},
		{1 << 30, 2 << 30, 3072 * indexEntryBytes},
		{sequence + 8000, 2 << 30, 1000},
		{sequence, 2 << 30, 0},
	} {
		m := MemoryPlan{State: c.state, Footprint: backend.Footprint{Page: page, Host: backend.Memory{Page: page}}, Limits: backend.Limits{Context: 2 * backend.PageTokens}}
		m.reserveIndex(c.disk)
		expect(t, "reserved", m.Reserve, c.want)
		expect(t, "left for state", m.State, c.state-c.want)
	}
}

func TestTooMuchScratchNamesItsFlags(t *testing.T) {
	m := MemoryPlan{Budget: 500, State: -600, Footprint: backend.Footprint{Host: backend.Memory{Weights: 100, Scratch: 1000}}}
	if err := m.hostTooSmall(); !strings.Contains(err.Error(), "lower --chunk or --parallel") {
		t.Error(err)
	}
}
