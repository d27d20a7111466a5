package probe

import (
	"errors"
	"math"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/cpu"
	"github.com/idem-llm/idem/internal/model"
)

// Demand is the work in a model's passes.
type Demand struct {
	// For each token: the multiply-adds of the layers' products, of the head, and of attention for each
	// position that it sees.
	Linear, Head, Attention float64
	Page, Slot              float64 // bytes of state

	dense    float64 // bytes that every pass reads; an untied embedding is not among them
	mixtures []mixture
}

// mixture is the bytes of one layer's experts, and the share of them that a token uses.
type mixture struct{ bytes, share float64 }

// ReadDemand counts the work of the model in a file or folder.
func ReadDemand(path string) (_ *Demand, err error) {
	m, err := model.Open(path, model.Options{})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, m.Close()) }()
	b, err := cpu.New(cpu.Options{})
	if err != nil {
		return nil, err
	}
	footprint, err := b.Measure(m.Plan, backend.Limits{Rows: 1, Logits: 1, Context: 1})
	if err != nil {
		return nil, err
	}
	d := count(m.Plan)
	d.Page, d.Slot = float64(footprint.Page), float64(footprint.Slot)
	return d, nil
}

func count(plan *backend.Plan) *Demand {
	d := &Demand{}
	products, top := &d.Linear, 0
	for _, op := range plan.Ops {
		switch op := op.(type) {
		case backend.Pick:
			products = &d.Head
		case backend.Linear:
			*products += float64(op.Weight.Rows * op.Weight.Cols)
			d.dense += bytesOf(op.Weight)
		case backend.Route:
			top = op.Top
		case backend.Experts:
			layer := mixture{share: float64(top) / float64(len(op.Experts))}
			for _, m := range op.Experts[0].Matrices() {
				*products += float64(top * m.Rows * m.Cols)
				layer.bytes += float64(len(op.Experts)) * bytesOf(m)
			}
			d.mixtures = append(d.mixtures, layer)
		case backend.Attention:
			d.Attention += float64(2 * op.Heads * op.HeadDim)
		}
	}
	return d
}

func bytesOf(m *backend.Matrix) float64 { return float64(m.Rows * m.Stored.RowBytes(m.Cols)) }

// Weights is the bytes of the file that a pass of some rows reads, if rows choose their experts at random.
func (d *Demand) Weights(rows float64) float64 {
	bytes := d.dense
	for _, m := range d.mixtures {
		bytes += m.bytes * (1 - math.Pow(1-m.share, rows))
	}
	return bytes
}
