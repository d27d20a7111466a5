package assemble

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/engine"
	"github.com/idem-llm/idem/internal/engine/draft"
	"github.com/idem-llm/idem/internal/model"
)

// The values of Options.Draft that do not name a model.
const (
	DraftAuto  = "auto"
	DraftNone  = "none"
	DraftNgram = "ngram"
	DraftMTP   = "mtp"
)

// Drafters are the public API's.
type Drafters struct {
	InUse  []string
	Auto   bool
	Usable []string
	Known  string
}

// candidate is a drafter by its name in Options.Draft. A neural one has a path for model.OpenDrafter.
type candidate struct{ name, path string }

// findDrafters lists the drafters on this machine, and fetches one that the options name.
func (m *Model) findDrafters(ctx context.Context, name string) error {
	client, head := newClient(&m.opts), ""
	if m.files.HasMTP() {
		head = DraftMTP
	}
	for _, d := range client.Drafters(name) {
		if d.Kind != DraftMTP {
			m.candidates = append(m.candidates, candidate{d.Model, d.Path})
		} else if head == "" {
			head = d.Path
		}
	}
	if known, ok := model.KnownDrafter(m.name); ok {
		if path, cached := client.Cached(ctx, known); cached {
			m.candidates = append(m.candidates, candidate{known, path})
		}
	}
	if head != "" {
		m.candidates = append(m.candidates, candidate{DraftMTP, head})
	}
	m.candidates = append(m.candidates, candidate{name: DraftNgram})

	if named := m.opts.Draft; namesModel(named) && m.candidate(named) == nil {
		path, err := client.Resolve(ctx, named)
		if err != nil {
			return fmt.Errorf("--draft takes auto, none, ngram, mtp or a model: %w", err)
		}
		m.candidates = slices.Insert(m.candidates, 0, candidate{named, path})
	}
	return nil
}

func namesModel(draft string) bool {
	return !slices.Contains([]string{"", DraftAuto, DraftNone, DraftNgram, DraftMTP}, draft)
}

func (m *Model) candidate(name string) *candidate {
	if i := slices.IndexFunc(m.candidates, func(c candidate) bool { return c.name == name }); i >= 0 {
		return &m.candidates[i]
	}
	return nil
}

// planDrafting opens the drafters that the options ask for, and plans memory with them.
func (m *Model) planDrafting() error {
	m.drafters = Drafters{Auto: m.opts.Draft == DraftAuto}
	m.drafters.Known, _ = model.KnownDrafter(m.name)
	for _, c := range m.candidates {
		m.drafters.Usable = append(m.drafters.Usable, c.name)
	}
	switch m.opts.Draft {
	case DraftAuto:
		return m.pickDrafters()
	case DraftNone:
		return m.use()
	default:
		return m.use(m.opts.Draft)
	}
}

// pickDrafters takes the first usable drafter that fits the model and leaves it enough of its context,
// and n-gram lookup with it. What nobody asked for never keeps a model from loading.
func (m *Model) pickDrafters() error {
	if err := m.use(); err != nil {
		return err
	}
	d, least := &m.drafters, m.memory.Limits.Context
	if least != m.opts.Context {
		least -= least / 4
	}
	for len(d.Usable) > 0 {
		name := d.Usable[0]
		err := m.use(slices.Compact([]string{name, DraftNgram})...)
		if err == nil && m.memory.Limits.Context >= least {
			return nil
		}
		if err == nil {
			err = fmt.Errorf("it would cut the context to %d tokens; raise --memory", m.memory.Limits.Context)
		}
		m.opts.Logger.Warn("a drafter is left out", "drafter", name, "cause", err)
		d.Usable = d.Usable[1:]
	}
	return m.use()
}

// use replaces the drafters in use, of which only the first may be neural, and plans memory for them.
func (m *Model) use(names ...string) error {
	if err := m.closeDrafter(); err != nil {
		return err
	}
	if len(names) > 0 && names[0] != DraftNgram {
		path := names[0] // a head that the model lacks is OpenDrafter's to refuse
		if c := m.candidate(path); c != nil {
			path = c.path
		}
		drafter, err := m.files.OpenDrafter(path)
		if err != nil {
			return err
		}
		m.drafter = drafter
		m.stateFingerprint = sync.OnceValue(func() string { return drafter.StateFingerprint(m.fingerprint(), m.opts.CacheDir) })
	}
	m.drafters.InUse = names
	return m.planMemory(len(names) > 0)
}

func (m *Model) plan() *backend.Plan {
	if m.drafter != nil {
		return m.drafter.Plan
	}
	return m.files.Plan
}

func (m *Model) drafting() engine.Drafting {
	d := engine.Drafting{Lookup: slices.Contains(m.drafters.InUse, DraftNgram), Always: !m.drafters.Auto}
	if m.drafter != nil {
		shape := draft.Shape{MaxDepth: m.drafter.MaxDepth, Recurrent: m.drafter.Recurrent, Block: (*draft.Block)(m.drafter.Block)}
		d.Neural, d.Serial = draft.NewNeural(m.program, shape), shape.Block == nil
	}
	return d
}

func (m *Model) closeDrafter() error {
	drafter := m.drafter
	m.drafter, m.stateFingerprint = nil, m.fingerprint
	if drafter == nil {
		return nil
	}
	return drafter.Close()
}
