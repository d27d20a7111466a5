package tier

import (
	"bytes"
	"crypto/sha256"
	"encoding/gob"
	"fmt"
	"slices"
	"sync"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/engine/disk"
)

// ranks is a Tier of which each rank keeps its own part, in its own memory and folder. An entry counts
// only while every rank has it.
type ranks struct {
	opts    Options
	program backend.Spread
	own     *local

	calling sync.Mutex // held for the whole of an order

	mu    sync.Mutex
	gone  []disk.Key
	stats Stats
}

// opening is what the other ranks take from rank 0's Options.
type opening struct {
	Fingerprint, Model string
	HostCache          int64
	HasDisk            bool
}

type action uint8

const (
	reportOnly action = iota
	readEntries
	writeEntry
	touchEntry
	removeEntry
	saveOne
	limitHost
	closeTier
)

type order struct {
	Action  action
	Entries []disk.Entry
	Numbers []int
	Limit   int64
}

type report struct {
	Done    []bool // for each entry
	Unsaved int
	Gone    []disk.Key
	Stats   Stats
}

func lead(program backend.Spread, opts Options) (Tier, []disk.Entry) {
	// After a failure here every later call fails too.
	_ = opts.watch(program.Summon())
	_ = opts.watch(program.Order(&opening{opts.Disk.Fingerprint, opts.Disk.Model, opts.HostCache, opts.Disk.Dir != "" && opts.Disk.Capacity > 0}))
	return openPart(program, opts)
}

// Follow keeps the part of a rank other than 0, with its files where opts say, until rank 0 closes its tier
// or the job fails. It is what backend.Spread.Summon starts.
func Follow(program backend.Spread, opts disk.Options) {
	var first opening
	if program.Order(&first) != nil {
		return
	}
	opts.Fingerprint, opts.Model = first.Fingerprint, first.Model
	if !first.HasDisk {
		opts.Dir = ""
	}
	t, _ := openPart(program, Options{Disk: opts, HostCache: first.HostCache})
	defer t.own.Close()
	for {
		var o order
		if program.Order(&o) != nil || o.Action == closeTier {
			return
		}
		t.obey(&o)
	}
}

// openPart returns the entries that every rank has.
func openPart(program backend.Spread, opts Options) (t *ranks, entries []disk.Entry) {
	part := program.Part()
	division := sha256.Sum256(part.Division)
	opts.Disk.Fingerprint += fmt.Sprintf("/%d/%d/%x", part.Rank, part.Ranks, division[:8])
	opts.Disk.Model += fmt.Sprintf(" (rank %d of %d)", part.Rank, part.Ranks)
	t = &ranks{opts: opts, program: program}
	t.own, entries = openLocal(part.Program, opts)
	keys := make([]disk.Key, len(entries))
	for i := range entries {
		keys[i] = entries[i].Key()
	}
	lists, _ := exchange(program.Meet, keys) // if the job has failed, nobody has any
	holders := map[disk.Key]int{}
	for _, key := range slices.Concat(lists...) {
		holders[key]++
	}
	t.obey(&order{Action: reportOnly})
	return t, slices.DeleteFunc(entries, func(e disk.Entry) bool { return holders[e.Key()] < part.Ranks })
}

// exchange gives every rank the value of each.
func exchange[T any](send func([]byte) ([][]byte, error), own T) ([]T, error) {
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(own); err != nil {
		return nil, err
	}
	parts, err := send(encoded.Bytes())
	all := make([]T, len(parts))
	for rank := 0; rank < len(all) && err == nil; rank++ {
		err = gob.NewDecoder(bytes.NewReader(parts[rank])).Decode(&all[rank])
	}
	return all, err
}

func (t *ranks) Read(entries []disk.Entry, numbers []int) []bool {
	return t.call(&order{Action: readEntries, Entries: entries, Numbers: numbers}).Done
}

func (t *ranks) Write(e *disk.Entry, number int) bool {
	return t.call(&order{Action: writeEntry, Entries: []disk.Entry{*e}, Numbers: []int{number}}).Done[0]
}

func (t *ranks) Touch(e *disk.Entry)  { t.call(&order{Action: touchEntry, Entries: []disk.Entry{*e}}) }
func (t *ranks) Remove(e *disk.Entry) { t.call(&order{Action: removeEntry, Entries: []disk.Entry{*e}}) }
func (t *ranks) SaveOne() int         { return t.call(&order{Action: saveOne}).Unsaved }
func (t *ranks) Limit(bytes int64)    { t.call(&order{Action: limitHost, Limit: bytes}) }

func (t *ranks) Close() {
	_ = t.opts.watch(t.program.Order(&order{Action: closeTier})) // a failed job has ended the others' parts
	t.own.Close()
}

func (t *ranks) Gone() (gone []disk.Key) {
	t.mu.Lock()
	defer t.mu.Unlock()
	gone, t.gone = t.gone, nil
	return gone
}

// Stats sums the disk's counters, and gives the sizes of the fullest rank, since ranks may share a folder.
func (t *ranks) Stats() Stats {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.stats
}

func (t *ranks) call(o *order) report {
	t.calling.Lock()
	defer t.calling.Unlock()
	if t.opts.watch(t.program.Order(o)) != nil {
		return report{Done: make([]bool, len(o.Entries))}
	}
	return t.obey(o)
}

// obey reports, on rank 0, for each entry whether every rank has read or written its part.
func (t *ranks) obey(o *order) report {
	own := report{Done: make([]bool, len(o.Entries))}
	switch o.Action {
	case readEntries:
		own.Done = t.own.Read(o.Entries, o.Numbers)
	case writeEntry:
		own.Done[0] = t.own.Write(&o.Entries[0], o.Numbers[0])
	case touchEntry:
		t.own.Touch(&o.Entries[0])
	case removeEntry:
		t.own.Remove(&o.Entries[0])
	case saveOne:
		own.Unsaved = t.own.SaveOne()
	case limitHost:
		t.own.Limit(o.Limit)
	}
	own.Gone, own.Stats = t.own.Gone(), t.own.Stats()
	reports, err := exchange(t.program.Report, own)
	if t.opts.watch(err) != nil || t.program.Part().Rank > 0 {
		return report{Done: make([]bool, len(o.Entries))}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stats = Stats{}
	for _, r := range reports {
		for i := range own.Done {
			own.Done[i] = own.Done[i] && r.Done[i]
		}
		own.Unsaved = max(own.Unsaved, r.Unsaved)
		t.gone = append(t.gone, r.Gone...)
		t.stats.add(r.Stats)
	}
	return own
}

func (s *Stats) add(rank Stats) {
	s.HostBytes, s.HostReads = max(s.HostBytes, rank.HostBytes), max(s.HostReads, rank.HostReads)
	if rank.Disk.Bytes >= s.Disk.Bytes {
		s.Disk.Bytes, s.Disk.Capacity = rank.Disk.Bytes, rank.Disk.Capacity
	}
	s.Disk.BytesWritten += rank.Disk.BytesWritten
	s.Disk.BytesRead += rank.Disk.BytesRead
	s.Disk.Dropped += rank.Disk.Dropped
	s.Disk.WriteErrors += rank.Disk.WriteErrors
}
