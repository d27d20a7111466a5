package assemble

import (
	"cmp"
	"errors"
	"sync"
)

// deviceCacheShare is the part of a GPU's spare memory that a model takes for its cache. It takes that for
// good, so the rest is left to models that come later.
const deviceCacheShare = 4

// Budget is the memory of models that are loaded and unloaded in turn, one at a time. Each is planned as if
// it were alone, so that its context never depends on which others are there.
type Budget struct {
	Total    int64
	Requests int64 // the part for the requests to all models
	ledger   ledger

	mu      sync.Mutex
	devices map[string]*deviceShare // by id, while a model is on it
}

type deviceShare struct{ total, claimed int64 }

// NewBudget returns a budget of so many bytes on the host, or the default one for 0.
func NewBudget(total int64) (b *Budget, err error) {
	if total < 0 {
		return nil, errors.New("--memory must be positive")
	}
	if total == 0 {
		total, _, err = defaultBudget()
		if err != nil {
			return nil, err
		}
	}
	// Half of a lone model's part, since here it is set aside before any context is known.
	requests := min(max(total/requestShare/2, min(total/4, usualRequestBytes), leastFloorBytes), mostRequestBytes)
	b = &Budget{Total: total, Requests: requests, devices: map[string]*deviceShare{}}
	b.ledger.total = total - b.Common()
	return b, nil
}

// Common is the part of each model's reserve that is there only once.
func (b *Budget) Common() int64 { return processBytes + b.Requests }

// device returns a GPU's share. What the driver calls free is the whole only while no model is on it.
func (b *Budget) device(g *gpu) deviceShare {
	b.mu.Lock()
	defer b.mu.Unlock()
	return *cmp.Or(b.devices[g.id()], &deviceShare{total: g.budget})
}

func (b *Budget) claimDevice(g *gpu, total, bytes int64) (release func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	share := cmp.Or(b.devices[g.id()], &deviceShare{total: total})
	b.devices[g.id()] = share
	share.claimed += bytes
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		share.claimed -= bytes
		if share.claimed == 0 {
			delete(b.devices, g.id())
		}
	}
}

func (b *Budget) usesDevice(g *gpu) bool { return b != nil && b.device(g).claimed > 0 }

// planAlone plans the model with the whole of the host's budget and of the device's.
func (m *Model) planAlone() error {
	if m.opts.Budget != nil && m.gpu != nil {
		m.gpu.budget = m.opts.Budget.device(m.gpu).total
	}
	return m.planAll()
}

// claimShare plans the model, and has others unloaded until it fits beside the rest.
func (m *Model) claimShare() error {
	if err := m.planAlone(); err != nil {
		return err
	}
	b, deviceTotal := m.opts.Budget, int64(0)
	if m.gpu != nil {
		deviceTotal = m.gpu.budget
		if err := m.fitDevice(); err != nil {
			return err
		}
	}
	for m.memory.Least()+m.lent-b.Common() > b.ledger.total-b.ledger.claimed() {
		if err := m.opts.MakeRoom(""); err != nil {
			return err
		}
	}
	m.claim = b.ledger.add(m, m.lent-b.Common())
	if m.gpu != nil {
		m.releaseDevice = b.claimDevice(m.gpu, deviceTotal, m.memory.Footprint.DeviceBudget)
	}
	return nil
}

// fitDevice plans the model again with a part of the GPU, unless that would cost it context or move weights
// to the host.
func (m *Model) fitDevice() error {
	g, alone, total := m.gpu, m.memory, m.gpu.budget
	whole := alone.Footprint.DeviceBudget
	makeRoom := func(bytes int64) (free int64, err error) {
		for err == nil && total-m.opts.Budget.device(g).claimed < bytes {
			err = m.opts.MakeRoom(g.id())
		}
		return min(total-m.opts.Budget.device(g).claimed, whole), err
	}
	least := alone.LeastOnDevice()
	free, err := makeRoom(least)
	if err != nil {
		return err
	}
	drafts := len(m.drafters.InUse) > 0
	g.budget = least + (free-least)/deviceCacheShare
	err = m.planMemory(drafts)
	if err == nil && m.memory.Limits.Context >= alone.Limits.Context && m.memory.Footprint.Host.Weights <= alone.Footprint.Host.Weights {
		return nil
	}
	if _, err := makeRoom(whole); err != nil {
		return err
	}
	g.budget = total
	return m.planMemory(drafts)
}
