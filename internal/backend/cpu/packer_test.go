package cpu

import (
	"slices"
	"sync"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/backendtest"
	"github.com/idem-llm/idem/internal/base/quant"
)

func TestLoadingHoldsLittleOfTheFile(t *testing.T) {
	const width, small, copies = 1024, 64, 60
	p := backendtest.NewPlanner(quant.F16)
	block := p.Matrix(small, width)
	var lock sync.Mutex
	resident, peak := 0, 0
	mapped := func(rows int) *backend.Matrix {
		m, own := *block, 0
		m.Rows = rows
		m.Assemble = func(dst []byte, _ int) {
			lock.Lock()
			defer lock.Unlock()
			own, resident = own+len(dst), resident+copy(dst, block.Data)
			peak = max(peak, resident)
		}
		m.Release = func([]byte) {
			lock.Lock()
			defer lock.Unlock()
			own, resident = 0, resident-own
		}
		return &m
	}
	x := p.Add(backend.Embed{Out: p.Value(width), Table: block})
	x = p.Add(backend.Pick{In: x, Out: p.Like(x)})
	for range copies {
		p.Multiply(x, mapped(small))
	}
	var done []int64
	program := start(t, p.Finish(x, mapped(copies*small)), Options{Threads: 3, Progress: func(packed, total int64) {
		done = append(done, total-packed)
	}})
	if weights := program.Footprint().Host.Weights; resident != 0 || peak > leastPackStep+len(block.Data) || weights < 3*leastPackStep {
		t.Errorf("of %d bytes, %d were resident at once and %d remain", weights, peak, resident)
	}
	if slices.Reverse(done); len(done) < 3 || done[0] != 0 || !slices.IsSorted(done) {
		t.Errorf("the bytes left to pack were, last first, %v", done)
	}
}

// The same weights are a narrow matrix, a panel of F32, and a panel that is halved to BF16.
func TestFloatLayoutsGiveTheSameBits(t *testing.T) {
	const width, few, many = 70, 5, 20
	p := backendtest.NewPlanner(quant.F32)
	x := p.Add(backend.Embed{Out: p.Value(width), Table: p.Matrix(backendtest.Vocab, width)})
	halved := p.Router(many, width)
	narrow, whole := *halved, *halved
	narrow.Rows, whole.Data = few, slices.Clone(halved.Data)
	whole.Data[len(whole.Data)-4] = 1 // the last weight needs all its bits
	outputs := []backend.Value{p.Multiply(x, &narrow), p.Multiply(x, &whole), p.Multiply(x, halved)}
	p.Logits = p.Add(backend.Pick{In: x, Out: p.Like(x)})

	packed := start(t, &p.Plan, Options{}).Program.(*program).packed
	if !packed[0].narrow || packed[1].Type != quant.F32 || packed[2].Type != quant.BF16 {
		t.Fatalf("the layouts are narrow: %v, %s and %s", packed[0].narrow, packed[1].Type, packed[2].Type)
	}
	values := dumpAll(t, &p.Plan, backendtest.RandomTokens(21, 7))
	for row, want := range values[outputs[1]] {
		if !slices.Equal(values[outputs[0]][row], want[:few]) || !slices.Equal(values[outputs[2]][row][:many-1], want[:many-1]) {
			t.Errorf("row %d differs between the layouts", row)
		}
	}
}
