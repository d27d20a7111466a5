package shard

import "github.com/idem-llm/idem/internal/backend"

var _ backend.Spread = (*Program)(nil)

// Part implements backend.Spread.
func (p *Program) Part() backend.Part {
	return backend.Part{Rank: p.job.Rank(), Ranks: p.job.Size(), Program: p.Program, Division: p.state}
}

// Summon implements backend.Spread.
func (p *Program) Summon() error { return p.announce(&order{Action: summon}) }

// Meet implements backend.Spread.
func (p *Program) Meet(own []byte) ([][]byte, error) { return p.exchange(p.job.control, own) }

// Report implements backend.Spread.
func (p *Program) Report(own []byte) ([][]byte, error) { return p.exchange(p.job.disk, own) }

// Order implements backend.Spread.
func (p *Program) Order(order any) error {
	if err := p.job.Err(); err != nil {
		return err
	}
	return p.job.Fail(p.job.disk.pass(order))
}

func (p *Program) exchange(t Transport, own []byte) ([][]byte, error) {
	if err := p.job.Err(); err != nil {
		return nil, err
	}
	each, err := allGatherBytes(t, own)
	return each, p.job.Fail(err)
}
