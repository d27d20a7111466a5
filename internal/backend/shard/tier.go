package shard

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"

	"github.com/idem-llm/idem/internal/engine/disk"
)

// tier is a disk.Tier of which each rank keeps its own part, in its own folder. An entry counts only
// while every rank has it.
type tier struct {
	job *Job
	own disk.Tier

	calling sync.Mutex // held for the whole of an order

	mu    sync.Mutex
	gone  []disk.Key
	stats disk.Stats
}

type fileAction uint8

const (
	readFiles fileAction = iota
	writeFile
	touchFile
	removeFile
	closeFiles
)

type fileOrder struct {
	Action  fileAction
	Entries []disk.Entry
	Numbers []int
}

type fileReport struct {
	Done  []bool // for each entry
	Gone  []disk.Key
	Stats disk.Stats
}

// OpenTier is disk.OpenTier for all ranks. Call it at most once.
func (p *Program) OpenTier(opts disk.Options) (disk.Tier, []disk.Entry) {
	_ = p.announce(&order{Action: openTier, Fingerprint: opts.Fingerprint, Model: opts.Model}) // the first pass reports it
	entries := p.openPart(opts)
	return p.tier, entries
}

// openPart returns the entries that every rank has.
func (p *Program) openPart(opts disk.Options) (entries []disk.Entry) {
	rank, division := p.job.Rank(), sha256.Sum256(p.state)
	opts.Fingerprint += fmt.Sprintf("/%d/%d/%x", rank, p.job.Size(), division[:8])
	opts.Model += fmt.Sprintf(" (rank %d of %d)", rank, p.job.Size())
	p.tier = &tier{job: p.job}
	p.tier.own, entries = disk.OpenTier(p.Program, opts)
	keys := make([]disk.Key, len(entries))
	for i := range entries {
		keys[i] = entries[i].Key()
	}
	lists, _ := Pool(p.job, keys) // if the job has failed, nobody has any
	holders := map[disk.Key]int{}
	for _, key := range slices.Concat(lists...) {
		holders[key]++
	}
	p.tier.obey(&fileOrder{}) // for the figures
	return slices.DeleteFunc(entries, func(e disk.Entry) bool { return holders[e.Key()] < p.job.Size() })
}

func (t *tier) Read(entries []disk.Entry, numbers []int) []bool {
	return t.lead(&fileOrder{readFiles, entries, numbers})
}

func (t *tier) Write(e *disk.Entry, number int) bool {
	return t.lead(&fileOrder{writeFile, []disk.Entry{*e}, []int{number}})[0]
}

func (t *tier) Touch(e *disk.Entry)  { t.lead(&fileOrder{touchFile, []disk.Entry{*e}, nil}) }
func (t *tier) Remove(e *disk.Entry) { t.lead(&fileOrder{removeFile, []disk.Entry{*e}, nil}) }
func (t *tier) close()               { t.lead(&fileOrder{Action: closeFiles}) }

func (t *tier) Gone() (gone []disk.Key) {
	t.mu.Lock()
	defer t.mu.Unlock()
	gone, t.gone = t.gone, nil
	return gone
}

// Stats sums the counters, and gives the size of the fullest folder, since ranks may share one.
func (t *tier) Stats() disk.Stats {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.stats
}

func (t *tier) lead(o *fileOrder) []bool {
	t.calling.Lock()
	defer t.calling.Unlock()
	if t.job.Err() != nil || t.job.Fail(t.job.disk.pass(o)) != nil {
		return make([]bool, len(o.Entries))
	}
	return t.obey(o)
}

func (t *tier) follow() {
	for closed := false; !closed; {
		var o fileOrder
		if t.job.Fail(t.job.disk.pass(&o)) != nil {
			return
		}
		t.obey(&o)
		closed = o.Action == closeFiles
	}
}

// obey reports for each entry whether every rank has read or written its part.
func (t *tier) obey(o *fileOrder) []bool {
	done := make([]bool, len(o.Entries))
	switch o.Action {
	case readFiles:
		done = t.own.Read(o.Entries, o.Numbers)
	case writeFile:
		done[0] = t.own.Write(&o.Entries[0], o.Numbers[0])
	case touchFile:
		t.own.Touch(&o.Entries[0])
	case removeFile:
		t.own.Remove(&o.Entries[0])
	}
	reports, err := pool(t.job.disk, fileReport{done, t.own.Gone(), t.own.Stats()})
	if t.job.Fail(err) != nil || t.job.Rank() > 0 {
		return make([]bool, len(done))
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stats = disk.Stats{}
	for _, r := range reports {
		for i := range done {
			done[i] = done[i] && r.Done[i]
		}
		t.gone = append(t.gone, r.Gone...)
		if s := &t.stats; r.Stats.Bytes >= s.Bytes {
			s.Bytes, s.Capacity = r.Stats.Bytes, r.Stats.Capacity
		}
		t.stats.BytesWritten += r.Stats.BytesWritten
		t.stats.BytesRead += r.Stats.BytesRead
		t.stats.Dropped += r.Stats.Dropped
		t.stats.WriteErrors += r.Stats.WriteErrors
	}
	return done
}
