package embed

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/engine"
)

// stepped is a causal program of four rows. It tells each pass's tokens, and then waits to be told its error.
// A text's result is its last token.
type stepped struct {
	backend.Program
	began  chan []int32
	result chan error
}

func (stepped) Limits() backend.Limits    { return backend.Limits{Rows: 4, Logits: 4} }
func (stepped) Reserve(backend.Ref) error { return nil }

func (s stepped) Run(b *backend.Batch, out *backend.Outputs) error {
	out.Reset(1)
	var tokens []int32
	for _, r := range b.Runs {
		tokens = append(tokens, r.Tokens...)
		if r.Logits > 0 {
			out.Results[0] = append(out.Results[0], []float32{float32(tokens[len(tokens)-1])})
		}
	}
	s.began <- tokens
	return <-s.result
}

type lastRow struct{ Pipeline }

func (lastRow) Reduce(rows [][]float32, _ int) []float32 { return rows[0] }

type rig struct {
	*Runner
	stepped
	t *testing.T
}

func newRig(t *testing.T) rig {
	s := stepped{began: make(chan []int32), result: make(chan error)}
	return rig{New(s, Options{Pipeline: lastRow{}, Pages: 4, Capacity: 2, Check: func() error { return nil }}), s, t}
}

// submit returns once the request is admitted, with a function that waits for its error.
func (r rig) submit(ctx context.Context, inputs ...[]int32) (wait func() error) {
	var texts []Text
	for _, tokens := range inputs {
		texts = append(texts, Text{Tokens: tokens})
	}
	done, before := make(chan error, 1), r.Stats()
	go func() {
		vectors, err := r.Embed(ctx, texts, 1)
		for i, v := range vectors {
			if v[0] != float32(slices.Max(inputs[i])) {
				r.t.Errorf("%v gave %v", inputs[i], v)
			}
		}
		done <- err
	}()
	for s := before; s.Running+s.Waiting == before.Running+before.Waiting; s = r.Stats() {
		runtime.Gosched()
	}
	return func() error { return <-done }
}

func (r rig) expectPass(want ...int32) {
	r.t.Helper()
	if got := <-r.began; !slices.Equal(got, want) {
		r.t.Fatalf("a pass of %v, want %v", got, want)
	}
}

func (r rig) expectError(got, want error) {
	r.t.Helper()
	if !errors.Is(got, want) {
		r.t.Errorf("got %v, want %v", got, want)
	}
}

func TestRequestsTakeTurnsInFullPasses(t *testing.T) {
	r := newRig(t)
	index := r.submit(t.Context(), []int32{1, 2, 3, 4, 5}, []int32{6}, []int32{7, 8}, []int32{9})
	r.expectPass(1, 2, 3, 4)
	query := r.submit(t.Context(), []int32{20})
	_, err := r.Embed(t.Context(), []Text{{Tokens: []int32{1}}}, 1)
	r.expectError(err, engine.ErrBusy)
	r.result <- nil
	r.expectPass(5, 6, 20, 7)
	r.result <- nil
	r.expectError(query(), nil)
	r.expectPass(8, 9)
	r.result <- nil
	r.expectError(index(), nil)
	r.Close()
}

func TestACancelledRequestLeavesItsPagesAndTheRestOfItsWork(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithCancel(t.Context())
	wait := r.submit(ctx, make([]int32, 4*backend.PageTokens), []int32{1})
	r.expectPass(0, 0, 0, 0)
	cancel()
	r.expectError(wait(), context.Canceled)
	r.result <- nil
	wait = r.submit(t.Context(), []int32{1}, []int32{2}, []int32{3}, []int32{4})
	r.expectPass(1, 2, 3, 4)
	go r.Close()
	r.expectError(wait(), engine.ErrClosed)
	r.result <- nil
}

func TestOnlyALostBackendFailsLaterRequests(t *testing.T) {
	r := newRig(t)
	for _, failure := range []error{backend.ErrNoMemory, nil, backend.ErrLost} {
		wait := r.submit(t.Context(), []int32{1})
		r.expectPass(1)
		r.result <- failure
		r.expectError(wait(), failure)
	}
	_, err := r.Embed(t.Context(), []Text{{Tokens: []int32{1}}}, 1)
	r.expectError(err, backend.ErrLost)
	r.expectError(context.Cause(r.Failed()), backend.ErrLost)
	r.Close()
}
