package disk

import "github.com/idem-llm/idem/internal/backend"

// Tier moves a program's pages and slots, by number, to and from a Store. Its methods are the Store's.
type Tier interface {
	Read(entries []Entry, numbers []int) []bool
	Write(e *Entry, number int) bool
	Touch(e *Entry)
	Remove(e *Entry)
	Gone() []Key
	Stats() Stats
}

// Spread is a program whose state lies in several processes, so that only it can store all of that.
type Spread interface {
	OpenTier(opts Options) (Tier, []Entry)
}

// OpenTier is Open for a program's state. It sets opts.Sizes.
func OpenTier(program backend.Program, opts Options) (Tier, []Entry) {
	if spread, ok := program.(Spread); ok {
		return spread.OpenTier(opts)
	}
	footprint := program.Footprint()
	opts.Sizes = [2]int64{backend.Page: footprint.Page, backend.Slot: footprint.Slot}
	store, entries := Open(opts)
	return localTier{store, program}, entries
}

type localTier struct {
	*Store
	program backend.Program
}

func (t localTier) Read(entries []Entry, numbers []int) []bool {
	return t.Store.Read(entries, func(i int, fill func([]byte) error) error {
		return t.program.WriteState(backend.Ref{Kind: entries[i].Kind, N: numbers[i]}, fill)
	})
}

func (t localTier) Write(e *Entry, number int) (written bool) {
	err := t.program.ReadState(backend.Ref{Kind: e.Kind, N: number}, func(payload []byte) error {
		written = t.Store.Write(e, payload)
		return nil
	})
	return written && err == nil
}
