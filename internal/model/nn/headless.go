package nn

import "github.com/idem-llm/idem/internal/backend"

// HeadlessPlan writes a decoder without its head. Its one result is the picked rows after the last norm.
func (d Decoder) HeadlessPlan(w Weights, layers Layers) (*backend.Plan, error) {
	b := Builder{writing: newWriting(d.Storage), source: newSource(w, d.Eps, d.Rotation)}
	b.plan.Logits, b.plan.Results = backend.None, []backend.Value{d.writeLayers(b, layers, false).normed}
	if b.err != nil {
		return nil, b.err
	}
	return &b.plan, nil
}
