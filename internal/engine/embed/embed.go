// Package embed runs embedders and rerankers. It packs the texts of all waiting requests into passes, end to
// end and without padding. Nothing is cached: a text's pages are free again once it has its vector.
package embed

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/engine"
)

// Pipeline is what a model does on the host, before and after a pass.
type Pipeline interface {
	// AppendInput appends the rows that Options.Entry takes for a text.
	AppendInput(input []float32, tokens int, types []uint8) []float32
	// Reduce makes a vector of a text's result rows.
	Reduce(rows [][]float32, dimensions int) []float32
}

// Options describe the model.
type Options struct {
	Pipeline Pipeline
	// Entry takes whole texts, and returns all their rows. If it is empty, the main plan takes a text in any
	// number of chunks, and returns its last row.
	Entry    string
	Pages    int          // that may be reserved at once; at least those of the longest text
	Capacity int          // the most requests that run or wait
	Check    func() error // fails once the weights have changed
}

// Text is one input. It is not empty, and fits the program's context and vocabulary.
type Text struct {
	Tokens []int32
	Types  []uint8 // nil if all are 0
}

// Runner owns a program until Close. Its methods are safe for concurrent use.
type Runner struct {
	opts    Options
	pass    pass
	failed  context.Context
	fail    context.CancelCauseFunc
	stopped chan struct{}

	mu      sync.Mutex
	arrived sync.Cond
	open    map[*request]bool // those that have not ended
	turns   []*request        // that have texts to begin; the first is next
	closed  bool
	stats   engine.Stats
}

type request struct {
	texts           []Text
	dimensions      int
	vectors         [][]float32
	begun, finished int // texts
	err             error
	done            chan struct{}
}

// New starts a runner. The program stays the caller's to close, after the runner.
func New(program backend.Program, opts Options) *Runner {
	r := &Runner{opts: opts, pass: newPass(program, opts), stopped: make(chan struct{}), open: map[*request]bool{}}
	r.arrived.L = &r.mu
	r.failed, r.fail = context.WithCancelCause(context.Background())
	go r.loop()
	return r
}

// Embed returns a vector of so many dimensions for each text. It fails at once with engine.ErrBusy or
// engine.ErrClosed. A pass may still read the texts after ctx has ended the call.
func (r *Runner) Embed(ctx context.Context, texts []Text, dimensions int) ([][]float32, error) {
	if err := ctx.Err(); err != nil || len(texts) == 0 {
		return nil, err
	}
	q := &request{texts: texts, dimensions: dimensions, vectors: make([][]float32, len(texts)), done: make(chan struct{})}
	if err := r.admit(q); err != nil {
		return nil, err
	}
	defer engine.Occupy()()
	stop := context.AfterFunc(ctx, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.open[q] {
			r.stats.Cancelled++
			r.end(q, ctx.Err())
		}
	})
	defer stop()
	<-q.done
	if q.err != nil {
		return nil, q.err
	}
	return q.vectors, nil
}

func (r *Runner) admit(q *request) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.closed:
		return engine.ErrClosed
	case r.failed.Err() != nil:
		return context.Cause(r.failed)
	case len(r.open) >= r.opts.Capacity:
		r.stats.Rejected++
		return engine.ErrBusy
	}
	r.open[q], r.turns = true, append(r.turns, q)
	r.arrived.Signal()
	return nil
}

// end is called with mu held, and does nothing to a request that has ended.
func (r *Runner) end(q *request, err error) {
	if !r.open[q] {
		return
	}
	delete(r.open, q)
	r.turns = slices.DeleteFunc(r.turns, func(other *request) bool { return other == q })
	r.stats.Requests++
	q.err = err
	close(q.done)
}

func (r *Runner) loop() {
	defer close(r.stopped)
	for r.fill() {
		err := r.pass.run()
		lost := r.opts.Check()
		if lost == nil && errors.Is(err, backend.ErrLost) {
			lost = err
		}
		r.apply(err, lost)
	}
}

// fill waits for work and plans a pass. Requests take turns, text by text, so a query does not wait for an index.
func (r *Runner) fill() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		r.pass.begin(func(q *request) bool { return r.open[q] })
		for len(r.turns) > 0 && r.pass.add(r.turns[0]) {
			q := r.turns[0]
			r.turns = r.turns[1:]
			if q.begun < len(q.texts) {
				r.turns = append(r.turns, q)
			}
		}
		if r.closed || len(r.pass.members) > 0 {
			return !r.closed
		}
		r.arrived.Wait()
	}
}

// apply hands out a pass's vectors, unless it has failed or the model is lost.
func (r *Runner) apply(err, lost error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	failRequest := func(q *request, err error) {
		if r.open[q] {
			r.stats.Failed++
			r.end(q, err)
		}
	}
	if lost != nil {
		r.fail(lost)
		for q := range r.open {
			failRequest(q, lost)
		}
	}
	r.stats.Passes, r.stats.Rows, r.stats.PassTime = r.stats.Passes+1, r.stats.Rows+int64(r.pass.rows), r.stats.PassTime+r.pass.took
	r.stats.ComputedTokens = r.stats.Rows
	for _, m := range r.pass.members {
		switch q := m.request; {
		case err != nil:
			failRequest(q, err)
		case m.err != nil:
			failRequest(q, m.err)
		case m.vector != nil:
			q.vectors[m.index] = m.vector
			q.finished++
			if q.finished == len(q.texts) {
				r.end(q, nil)
			}
		}
	}
}

// Stats returns the figures that an embedder has too.
func (r *Runner) Stats() engine.Stats {
	r.mu.Lock()
	defer r.mu.Unlock()
	stats := r.stats
	for q := range r.open {
		if q.begun > 0 {
			stats.Running++
		} else {
			stats.Waiting++
		}
	}
	return stats
}

// Failed ends, with the cause, once the backend is lost or Options.Check has failed.
func (r *Runner) Failed() context.Context { return r.failed }

// Close ends all requests with engine.ErrClosed, and waits for the current pass.
func (r *Runner) Close() {
	r.mu.Lock()
	r.closed = true
	for q := range r.open {
		r.end(q, engine.ErrClosed)
	}
	r.arrived.Signal()
	r.mu.Unlock()
	<-r.stopped
}
