package engine

import (
	"cmp"
	"errors"
	"fmt"
	"sort"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/host"
	"github.com/idem-llm/idem/internal/engine/disk"
)

// Defaults of Wants.
const (
	DefaultChunk    = 256
	DefaultParallel = 8
)

const (
	// maxStates bounds the numbers of pages and slots, whose tables would outweigh a tiny model's state.
	maxStates = 1 << 16
	// sequenceSlots is what the longest sequence is planned with: its own slot and one snapshot.
	sequenceSlots = 2
	// usefulContext is what an agent needs. Experts stay in their files rather than leave less.
	usefulContext = 16384
	// indexEntryBytes is what the tree and the disk tier know of a page, with the garbage collector's margin.
	indexEntryBytes = 2 << 10
)

// Wants are the user's wishes. A zero field takes its default, but Context is required.
type Wants struct {
	Memory   int64 // the budget for everything; by default what the host or cgroup has, less headroom
	Reserve  int64 // the part of it that the caller needs: tokenizer, Go heap and so on
	Context  int   // cut to what fits
	Chunk    int   // most prompt rows in one pass
	Parallel int   // most sequences in one pass
	Drafts   bool  // leaves room in a pass for draft rows
}

// MemoryPlan divides one budget. Sizes are in bytes.
type MemoryPlan struct {
	Limits    backend.Limits // to compile with
	Footprint backend.Footprint
	Budget    int64 // Footprint.Weights + Footprint.Scratch + Reserve + State
	Headroom  int64 // what a default budget leaves to other programs; 0 if the user gave one
	Reserve   int64
	State     int64 // shared by pages and slots, running or cached
	// AllExperts is what the experts would take if they were all repacked, where they do not fit; else 0.
	AllExperts int64

	Chunk, Parallel int
	WantedContext   int // Limits.Context is less if it was cut
}

// PlanMemory sizes a program for a budget, or says why the model does not fit.
func PlanMemory(b backend.Backend, plan *backend.Plan, w Wants) (MemoryPlan, error) {
	if w.Memory < 0 || w.Chunk < 0 || w.Parallel < 0 || w.Context < 2 {
		return MemoryPlan{}, errors.New("--memory, --chunk and --parallel must be positive, and --context at least 2")
	}
	m := MemoryPlan{
		Budget: w.Memory, Reserve: w.Reserve, WantedContext: w.Context,
		Chunk: cmp.Or(w.Chunk, DefaultChunk), Parallel: cmp.Or(w.Parallel, DefaultParallel),
	}
	if m.Budget == 0 {
		var err error
		if m.Budget, m.Headroom, err = DefaultBudget(); err != nil {
			return MemoryPlan{}, err
		}
	}

	drafts := 0
	if w.Drafts {
		drafts = max(draftRows, m.Parallel)
	}

	m.Limits = backend.Limits{Rows: m.Chunk + m.Parallel + drafts, Logits: m.Parallel + drafts, Drafts: drafts}

	// Scratch may grow with the context, so each candidate is measured.
	var err error
	fits := func(context int) bool {
		m.Limits.Context = context
		footprint, failure := b.Measure(plan, m.Limits)
		err = cmp.Or(err, failure)
		m.Footprint, m.State = footprint, m.Budget-m.Reserve-footprint.Weights-footprint.Scratch
		return err == nil && m.sequenceBytes() <= m.State
	}
	if useful := min(w.Context, usefulContext); !fits(useful) && m.Footprint.Experts > 0 {
		m.AllExperts, m.Limits.Experts = m.Footprint.Experts, 1 // which the backend raises to the least that it can work with
		if fits(useful) {
			m.Limits.Experts = m.Footprint.Experts + (m.State-m.sequenceBytes())/4*3
		}
	}
	if !fits(min(w.Context, (maxStates-1)*backend.PageTokens)) {
		pages := sort.Search(pagesFor(m.Limits.Context), func(i int) bool { return !fits((i + 1) * backend.PageTokens) })
		if !fits(min(w.Context, max(pages, 1)*backend.PageTokens)) && err == nil {
			err = m.tooSmall()
		}
	}
	if err != nil {
		return MemoryPlan{}, err
	}
	m.countStates()
	return m, nil
}

func (m *MemoryPlan) countStates() {
	m.Limits.Pages = int(min(m.State/max(m.Footprint.Page, 1), maxStates))
	if m.Footprint.Slot > 0 {
		m.Limits.Slots = int(min(m.State/m.Footprint.Slot, maxStates))
	}
}

// ReserveIndex moves from State to Reserve what the index of a full cache takes, with diskBytes on disk.
// Pages that are hardly larger than their entries would leave no state, so it takes at most an eighth of what is spare.
func (m *MemoryPlan) ReserveIndex(diskBytes int64) {
	entries := int64(m.Limits.Pages) + min(diskBytes/max(m.Footprint.Page, 1), disk.MaxFiles)
	index := min(entries*indexEntryBytes, (m.State-m.sequenceBytes())/8)
	m.Reserve, m.State = m.Reserve+index, m.State-index
	m.countStates()
}

// tooSmall says what would fit, for a plan that has no room for its shortest sequence.
func (m MemoryPlan) tooSmall() error {
	lack, weights := m.sequenceBytes()-m.State, m.Footprint.Weights
	remedy := fmt.Sprintf("raise --memory to %dMiB or more", (m.Budget+lack+1<<20-1)>>20)
	if lack < m.Footprint.Scratch && m.Footprint.Scratch > weights {
		remedy += ", or lower --chunk or --parallel"
	} else if lack < weights {
		remedy += fmt.Sprintf(", or use a quantisation with at most %s of weights (%d%% of these)",
			host.Size(weights-lack), 100*(weights-lack)/weights)
	}
	return fmt.Errorf("the model needs at least %s (%s of weights), but the memory budget is %s; %s",
		host.Size(m.Budget+lack), host.Size(weights), host.Size(m.Budget), remedy)
}

// DefaultBudget divides the host's or its cgroup's memory into the budget and what is left to other programs.
func DefaultBudget() (budget, left int64, err error) {
	system, err := host.ReadMemory()
	if err != nil {
		return 0, 0, fmt.Errorf("cannot tell this machine's memory, so give --memory: %w", err)
	}
	left = headroom(system.Total)
	return system.Total - left, left, nil
}

// headroom is a quarter of the memory, since the user's compiler shares it, and at most 8 GiB.
func headroom(total int64) int64 { return min(total/4, 8<<30) }

// sequenceBytes is what the longest sequence needs, with the cached page that it may start by copying.
func (m MemoryPlan) sequenceBytes() int64 {
	return int64(pagesFor(m.Limits.Context)+1)*m.Footprint.Page + sequenceSlots*m.Footprint.Slot
}

// String words the plan in one line.
func (m MemoryPlan) String() string {
	s := fmt.Sprintf("%s = %s weights + %s scratch + %s runtime + %s state", host.Size(m.Budget),
		host.Size(m.Footprint.Weights), host.Size(m.Footprint.Scratch), host.Size(m.Reserve), host.Size(m.State))
	s += fmt.Sprintf(" (%s per %d tokens", host.Size(m.Footprint.Page), backend.PageTokens)
	if m.Footprint.Slot > 0 {
		s += fmt.Sprintf(", %s per snapshot", host.Size(m.Footprint.Slot))
	}
	s += ")"
	if m.AllExperts > 0 {
		s += fmt.Sprintf("; %s of the %s of experts are held at a time, and the rest is read from the files as needed",
			host.Size(m.Footprint.Experts), host.Size(m.AllExperts))
	}
	if m.Headroom > 0 {
		s += fmt.Sprintf("; %s left to other programs", host.Size(m.Headroom))
	}
	s += fmt.Sprintf("; context %d", m.Limits.Context)
	if m.Limits.Context < m.WantedContext {
		s += fmt.Sprintf(", cut from %d to fit", m.WantedContext)
	}
	return s
}

func pagesFor(tokens int) int { return (tokens + backend.PageTokens - 1) / backend.PageTokens }
