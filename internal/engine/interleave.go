package engine

import (
	"context"
	"time"
)

// Interleave calls step on the engine's loop, between its own passes, until step is done or fails, or ctx ends.
// A step should be about as short as a pass. While there are passes to run, steps get half of the time.
type Interleave func(ctx context.Context, step func() (done bool, err error)) error

// interleaver is the work that takes turns with the passes.
type interleaver struct {
	users  int // goroutines that may add to queue, and so need the loop
	queue  []steps
	credit time.Duration // for steps
}

type steps struct {
	ctx    context.Context
	step   func() (bool, error)
	result chan error
}

func (e *Engine) interleave(ctx context.Context, step func() (bool, error)) error {
	s := steps{ctx, step, make(chan error, 1)}
	e.postAwaited(func() { e.interleaver.queue = append(e.interleaver.queue, s) })
	return <-s.result
}

// work runs a pass or an interleaved step, whichever is due, and reports whether there was either.
func (e *Engine) work() bool {
	in := &e.interleaver
	if len(in.queue) == 0 {
		return e.step()
	}
	if began := time.Now(); in.credit <= 0 && e.step() {
		in.credit += time.Since(began)
		return true
	}
	idle, began := in.credit <= 0, time.Now()
	if done, err := e.runStep(in.queue[0]); done || err != nil {
		in.queue[0].result <- err
		in.queue[0] = steps{}
		in.queue = in.queue[1:]
	}
	in.credit -= time.Since(began)
	if idle {
		in.credit = 0 // it kept no pass waiting
	}
	return true
}

func (e *Engine) runStep(s steps) (done bool, err error) {
	defer e.contain(&err)
	if err := s.ctx.Err(); err != nil {
		return true, err
	}
	return s.step()
}
