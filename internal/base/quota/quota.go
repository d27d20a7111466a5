// Package quota shares a number of bytes among requests. Each takes from it before it allocates, and so
// waits or is refused instead of growing past the memory plan.
package quota

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

const (
	// One part in reserveShare is left to small accounts, so that large requests that are slow cannot shut out
	// the others. Another is left to accounts that have begun, which lose their work if they are refused.
	reserveShare = 16
	// An account is small while it holds at most one part in smallSize.
	smallSize = 64
	// patience bounds a wait, well below the time after which clients give up.
	patience = 30 * time.Second
)

// ErrBusy means that other requests hold the memory. The same request may succeed later.
var ErrBusy = errors.New("other requests hold the memory that is set aside for requests; try again")

// TooLargeError means that a request would not get its memory even if it were alone.
type TooLargeError struct{ Need, Limit int64 }

// Error names the remedy.
func (e *TooLargeError) Error() string {
	return fmt.Sprintf("the request needs more than the %.1f MiB of memory that one may hold; ask for less, or raise --memory",
		float64(e.Limit)/(1<<20))
}

// Pool is the bytes that accounts share. It is safe for concurrent use, and so are its accounts.
type Pool struct {
	size     int64
	patience time.Duration

	mu          sync.Mutex
	used, large int64 // by all accounts, and by the large ones
	waiting     []*claim
}

// claim is a Take that waits.
type claim struct {
	account *Account
	bytes   int64
	granted chan struct{}
}

// New returns a pool of size bytes.
func New(size int64) *Pool { return &Pool{size: size, patience: patience} }

// Limit is the most that one account may hold.
func (p *Pool) Limit() int64 { return p.size - 2*(p.size/reserveShare) }

// Usage returns the bytes that accounts hold, and how many wait for more.
func (p *Pool) Usage() (bytes int64, waiting int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.used, len(p.waiting)
}

// Open returns an empty account, which must be closed.
func (p *Pool) Open() *Account { return &Account{pool: p} }

// Account is what one request holds. A nil or closed one takes any amount, and counts nothing.
type Account struct {
	pool          *Pool
	held          int64
	begun, closed bool
}

// Another opens an account in the same pool, for work that outlives this one.
func (a *Account) Another() *Account {
	if a == nil {
		return nil
	}
	return a.pool.Open()
}

// Take adds bytes to the account, and waits if others hold them. It fails with a *TooLargeError, with ErrBusy
// where the wait could not end or lasts too long, or with the cause of ctx.
func (a *Account) Take(ctx context.Context, bytes int64) error {
	if a == nil {
		return nil
	}
	err := a.pool.await(ctx, a, bytes)
	if err == nil {
		makeRoom(bytes)
	}
	return err
}

func (p *Pool) await(ctx context.Context, a *Account, bytes int64) error {
	c, err := p.takeOrQueue(a, bytes)
	if c == nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, p.patience, ErrBusy)
	defer cancel()
	select {
	case <-c.granted:
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.waiting, c); i >= 0 {
		p.waiting = slices.Delete(p.waiting, i, i+1)
		return context.Cause(ctx)
	}
	return nil
}

// TryTake is Take for a caller that must not wait.
func (a *Account) TryTake(bytes int64) error {
	if a == nil {
		return nil
	}
	a.pool.mu.Lock()
	defer a.pool.mu.Unlock()
	return a.pool.take(a, bytes)
}

// Begin marks an account whose answer is under way. It may then take what new requests must leave.
func (a *Account) Begin() {
	a.pool.mu.Lock()
	defer a.pool.mu.Unlock()
	a.begun = true
}

// Give returns bytes that were taken.
func (a *Account) Give(bytes int64) {
	if a == nil {
		return
	}
	a.pool.mu.Lock()
	defer a.pool.mu.Unlock()
	a.pool.give(a, min(bytes, a.held))
}

// Close returns all that the account holds.
func (a *Account) Close() {
	if a == nil {
		return
	}
	a.pool.mu.Lock()
	defer a.pool.mu.Unlock()
	a.closed = true
	a.pool.give(a, a.held)
}

func (p *Pool) takeOrQueue(a *Account, bytes int64) (*claim, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.take(a, bytes); !errors.Is(err, ErrBusy) {
		return nil, err
	}
	c := &claim{account: a, bytes: bytes, granted: make(chan struct{})}
	waiting := append(slices.Clip(p.waiting), c)
	if !p.canEnd(waiting) {
		return nil, ErrBusy
	}
	p.waiting = waiting
	return c, nil
}

// canEnd reports whether the claims can be granted one after another, once all who do not wait have closed.
// Those that wait keep what they hold meanwhile, so without this test they could wait for each other.
func (p *Pool) canEnd(claims []*claim) bool {
	free := p.Limit()
	for _, c := range claims {
		free -= c.account.held
	}
	for _, c := range slices.SortedFunc(slices.Values(claims), func(a, b *claim) int { return cmp.Compare(a.bytes, b.bytes) }) {
		if c.bytes > free {
			return false
		}
		free += c.account.held
	}
	return true
}

func (p *Pool) take(a *Account, bytes int64) error {
	next, reserve := a.held+bytes, p.size/reserveShare
	all, large := p.size-reserve, p.Limit()
	if a.begun {
		all, large = p.size, large+reserve
	}
	switch {
	case a.closed:
		return nil
	case next > p.Limit():
		return &TooLargeError{Need: next, Limit: p.Limit()}
	case p.used+bytes > all || p.ifLarge(next) > 0 && p.large-p.ifLarge(a.held)+next > large:
		return ErrBusy
	}
	p.set(a, next)
	return nil
}

// give grants, oldest first, each claim that now fits. One that does not holds up no other.
func (p *Pool) give(a *Account, bytes int64) {
	p.set(a, a.held-bytes)
	p.waiting = slices.DeleteFunc(p.waiting, func(c *claim) bool {
		granted := p.take(c.account, c.bytes) == nil
		if granted {
			close(c.granted)
		}
		return granted
	})
}

func (p *Pool) set(a *Account, held int64) {
	p.used += held - a.held
	p.large += p.ifLarge(held) - p.ifLarge(a.held)
	a.held = held
}

func (p *Pool) ifLarge(held int64) int64 {
	if held <= p.size/smallSize {
		return 0
	}
	return held
}

type key struct{}

// With returns a context whose work is charged to an account.
func With(ctx context.Context, a *Account) context.Context { return context.WithValue(ctx, key{}, a) }

// From returns the account that With put in ctx, or nil.
func From(ctx context.Context) *Account {
	a, _ := ctx.Value(key{}).(*Account)
	return a
}
