package idem

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/idem-llm/idem/internal/assemble"
)

// demand is the callers who wait for one model. All become its users at once when it is there, so that each
// load serves them before the model can be unloaded again.
type demand struct {
	waiting int
	cancel  context.CancelFunc
	done    chan struct{}
	model   *Model // set, or else err, before done is closed
	err     error
}

// Acquire returns a model, which stays loaded until release is called. If it must be loaded, that waits until
// the models that have to go have been released. It fails with ErrUnknownModel, a *LoadError or ErrClosed.
func (c *Catalog) Acquire(ctx context.Context, name string) (model *Model, release func(), err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, err := c.find(name)
	switch {
	case err != nil:
		return nil, nil, err
	case c.open.Err() != nil:
		return nil, nil, ErrClosed
	case e.isReady():
		model = e.model
		e.users++
	default:
		model, err = c.await(ctx, e)
		if err != nil {
			return nil, nil, err
		}
	}
	e.lastUsed = time.Now()
	return model, sync.OnceFunc(func() { c.release(e) }), nil
}

func (e *entry) isReady() bool {
	return e.model != nil && e.drained == nil && e.model.Failed().Err() == nil
}

// await joins the demand for a model. It gives up mu while it waits.
func (c *Catalog) await(ctx context.Context, e *entry) (*Model, error) {
	if e.wanted == nil {
		wanted, cancel := context.WithCancel(c.open)
		e.wanted = &demand{cancel: cancel, done: make(chan struct{})}
		go c.meet(wanted, e, e.wanted)
	}
	d := e.wanted
	d.waiting++
	c.mu.Unlock()
	select {
	case <-d.done:
	case <-ctx.Done():
	}
	c.mu.Lock()
	if d.model != nil || d.err != nil {
		return d.model, d.err
	}
	d.waiting--
	if d.waiting == 0 { // nothing more is unloaded for it
		d.cancel()
		e.wanted = nil
	}
	return nil, context.Cause(ctx)
}

func (c *Catalog) meet(ctx context.Context, e *entry, d *demand) {
	defer d.cancel()
	err := c.turn.Acquire(ctx, 1)
	if err == nil {
		defer c.turn.Release(1)
		err = c.load(ctx, e)
	}
	if err != nil && ctx.Err() == nil {
		c.opts.Logger.Error("a model cannot be loaded", "model", e.name, "cause", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.open.Err() != nil:
		d.err = ErrClosed
	case err != nil:
		d.err = &LoadError{e.name, err}
	default:
		d.model, e.lastUsed = e.model, time.Now()
		e.users += d.waiting
		c.watchIdle(e)
	}
	if e.wanted == d {
		e.wanted = nil
	}
	close(d.done)
}

// load makes a model ready. Its caller has the turn.
func (c *Catalog) load(ctx context.Context, e *entry) (err error) {
	if e.model != nil {
		failure := context.Cause(e.model.Failed())
		if failure == nil { // the unloading that its callers met was called off
			return nil
		}
		if err := c.unload(ctx, e, failure.Error()); err != nil {
			return err
		}
	}
	c.change(func() { e.loading = true })
	defer c.change(func() { e.loading = false })
	defer func() {
		if cause := recover(); cause != nil { // this goroutine is nobody's to recover
			err = fmt.Errorf("internal fault: %v", cause)
		}
	}()
	began, opts := time.Now(), c.internal(e)
	opts.MakeRoom = func(device string) error {
		other := c.leastNeeded(device)
		if other == nil {
			return errors.New("it does not fit, though no other model is left to unload")
		}
		return c.unload(ctx, other, e.name+" needs the room")
	}
	running, err := assemble.Load(ctx, e.source, opts)
	if err != nil {
		return err
	}
	model := e.opts.newModel(running)
	c.mu.Lock()
	e.model, e.info = model, model.info
	c.mu.Unlock()
	go model.WarmGrammars()
	c.opts.Logger.Info("loaded", "model", e.name, "device", model.info.Device, "context", model.info.Context,
		"took", time.Since(began).Round(time.Millisecond))
	return nil
}

// leastNeeded returns the model to unload from a GPU, or from the host for "": an idle one if there is one,
// and among equals the one that was used longest ago.
func (c *Catalog) leastNeeded(device string) *entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	loaded := slices.DeleteFunc(slices.Clone(c.entries), func(e *entry) bool {
		return e.model == nil || device != "" && !strings.HasPrefix(e.info.Device, device+" ")
	})
	if len(loaded) == 0 {
		return nil
	}
	return slices.MinFunc(loaded, func(a, b *entry) int {
		if (a.users == 0) != (b.users == 0) {
			return a.users - b.users
		}
		return a.lastUsed.Compare(b.lastUsed)
	})
}

// unload closes a model once its users have ended, unless ctx ends first. Its caller has the turn.
func (c *Catalog) unload(ctx context.Context, e *entry, reason string) error {
	drained := make(chan struct{})
	c.mu.Lock()
	e.drained = drained
	if e.users == 0 {
		close(drained)
	}
	c.mu.Unlock()
	select {
	case <-drained:
	case <-ctx.Done():
	}
	err := ctx.Err()
	if err == nil {
		if failure := c.closeModel(e, reason); failure != nil { // no fault of the model that needs the room
			c.opts.Logger.Warn("a model did not close cleanly", "model", e.name, "cause", failure)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	e.drained = nil
	return err
}

func (c *Catalog) closeModel(e *entry, reason string) error {
	if e.model == nil {
		return nil
	}
	err := e.model.Close()
	c.change(func() { e.model = nil })
	c.opts.Logger.Info("unloaded", "model", e.name, "reason", reason)
	return err
}

func (c *Catalog) release(e *entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e.users, e.lastUsed = e.users-1, time.Now()
	if e.users == 0 && e.drained != nil {
		close(e.drained)
	}
	c.watchIdle(e)
}

// watchIdle starts the time after which a model without users is unloaded.
func (c *Catalog) watchIdle(e *entry) {
	if e.idle != nil {
		e.idle.Stop()
	}
	if e.users == 0 && c.opts.UnloadAfter > 0 {
		e.idle = time.AfterFunc(c.opts.UnloadAfter, func() { c.unloadIdle(e) })
	}
}

func (c *Catalog) unloadIdle(e *entry) {
	if c.turn.Acquire(c.open, 1) != nil {
		return
	}
	defer c.turn.Release(1)
	c.mu.Lock()
	idle := e.model != nil && e.users == 0 && time.Since(e.lastUsed) >= c.opts.UnloadAfter
	if idle {
		e.drained = make(chan struct{}) // or a new user would make this turn wait for it
	}
	c.mu.Unlock()
	if idle {
		_ = c.unload(c.open, e, "idle") // if the catalog is closing, that unloads it
	}
}

// change edits an entry, and reports the memory that the heap may then hold. Its caller has the turn.
func (c *Catalog) change(edit func()) {
	plan := c.Memory()
	c.mu.Lock()
	edit()
	for _, e := range c.entries {
		if own := &e.info.Memory; e.model != nil || e.loading {
			plan.Runtime += max(own.Runtime-c.budget.Common(), 0)
			if own.Device.Budget > 0 {
				plan.Device.Budget += own.Device.Budget
				plan.State = max(plan.State, own.State) // each may have all that is spare, but not at once
			}
		}
	}
	c.mu.Unlock()
	if c.opts.Changed != nil {
		c.opts.Changed(plan)
	}
}
