package disk

import (
	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/engine/state"
)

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
	opts.Sizes = [2]int64{state.Page: footprint.Page, state.Slot: footprint.Slot}
	store, entries := Open(opts)
	return localTier{store, program}, entries
}

type localTier struct {
	*Store
	program backend.Program
}

func (t localTier) payload(e *Entry, number int) []byte {
	if e.Kind == state.Page {
		return t.program.Page(number)
	}
	return t.program.Slot(number)
}

func (t localTier) Read(entries []Entry, numbers []int) []bool {
	payloads := make([][]byte, len(entries))
	for i := range entries {
		payloads[i] = t.payload(&entries[i], numbers[i])
	}
	return t.Store.Read(entries, payloads)
}

func (t localTier) Write(e *Entry, number int) bool { return t.Store.Write(e, t.payload(e, number)) }
