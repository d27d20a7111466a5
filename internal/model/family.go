package model

import (
	"fmt"
	"strings"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/model/nn"
	"github.com/idem-llm/idem/internal/text/sample"
)

// family is one architecture, written once for every file format.
type family struct {
	name      string
	folder    folderTraits
	gguf      ggufTraits
	hybrid    bool // it has Gated DeltaNet layers
	mixture   bool // it has experts in place of the MLP
	fullEvery int  // the usual interval between layers of full attention, or 0 if all are
	extras    []extra
	sampling  sample.Settings // for what a model leaves unsaid
	layers    func(*config) nn.Layers
}

// extra reads and writes settings that only some families have. The common ones have been read before.
type extra struct {
	readFolder func(*config, fields)
	readGGUF   func(c *config, f fields, tensors []string)
	write      func(c *config, w keyWriter, blocks int) error
}

// plan writes the model's plan, around a drafter unless that is nil.
func (c *config) plan(w nn.Weights, drafter nn.Drafter) (*backend.Plan, error) {
	return c.decoder.Plan(w, c.family.layers(c), drafter)
}

var families = []*family{&llama, &qwen2, &qwen3, &qwen3MoE, &qwen35, &qwen35MoE, &flashNext, &ripple}

// findFamily returns the family that a format calls name.
func findFamily(name string, nameOf func(*family) string) (*family, error) {
	var known []string
	for _, f := range families {
		if nameOf(f) == name {
			return f, nil
		}
		known = append(known, nameOf(f))
	}
	return nil, fmt.Errorf("%.60q is not supported (supported: %s)", name, strings.Join(known, ", "))
}
