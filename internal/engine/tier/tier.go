// Package tier stores the pages and snapshots that leave a program: those of a device first in host memory,
// and then all on disk. Whatever it loses costs only hits.
package tier

import (
	"errors"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/engine/disk"
)

// Options configure a Tier.
type Options struct {
	Disk      disk.Options // without a Dir or a Capacity, there is no disk. Open sets Sizes.
	HostCache int64        // the most bytes in host memory
	Lost      func(error)  // if set, is told of a backend.ErrLost
}

// Stats are sizes now, and counters since the start.
type Stats struct {
	Disk                 disk.Stats
	HostBytes, HostReads int64 // held in host memory; pages and snapshots that came back from there
}

// Tier moves a program's pages and slots by number. Read and Stats may be called at any time before Close;
// the other methods belong to one goroutine.
type Tier interface {
	// Read reports which entries have been read into their numbers.
	Read(entries []disk.Entry, numbers []int) []bool
	// Write reports whether the entry is now stored.
	Write(e *disk.Entry, number int) bool
	// Touch records that an entry was used.
	Touch(e *disk.Entry)
	Remove(e *disk.Entry)
	// SaveOne writes to disk the entry that has waited longest in host memory, and returns how many still wait.
	SaveOne() int
	// Limit changes the bytes allowed in host memory, up to Options.HostCache.
	Limit(bytes int64)
	// Gone returns the entries that have aged out or been found missing since the last call.
	Gone() []disk.Key
	Stats() Stats
	// Close frees the host memory without saving it. It comes before the program's.
	Close()
}

// Open returns a tier and the entries that it holds, in rising order of Start.
func Open(program backend.Program, opts Options) (Tier, []disk.Entry) {
	if spread, ok := program.(backend.Spread); ok {
		return lead(spread, opts)
	}
	return openLocal(program, opts)
}

func (o *Options) watch(err error) error {
	if o.Lost != nil && errors.Is(err, backend.ErrLost) {
		o.Lost(err)
	}
	return err
}
