package model

import (
	"fmt"
	"maps"
	"slices"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/model/nn"
)

const (
	rotationKeys   = "prism.hadamard"
	embeddingTable = "token_embd.weight"
	outputHead     = "output.weight"
)

// readGGUFRotation reads the Hadamard rotation of the Bonsai models, if the file has one.
func (c *config) readGGUFRotation(f fields) {
	if !slices.ContainsFunc([]string{"version", "weight_names", "inverse_weight_names"}, f.has) {
		return
	}
	version := f.count("version", 2)
	f.choice("transform", "normalized-sylvester-walsh-hadamard")
	f.choice("axis", "input-last-dimension")
	r := &nn.Rotation{Block: f.whole("block_size", 2, maxWidth), Matrices: map[string]bool{}}
	c.decoder.Rotation = r
	if r.Block&(r.Block-1) != 0 {
		f.fail("block_size", "is %d, which is not a power of two", r.Block)
	}
	if f.choice("sign_mode", "explicit", "identity") == "explicit" {
		r.Signs = readSigns(f)
	}
	for _, name := range field[[]string](f, "weight_names", "a list of texts") {
		r.Matrices[name] = true
	}
	if r.Matrices[embeddingTable] {
		f.fail("weight_names", "lists %s, whose rows are looked up", embeddingTable)
	}
	for _, name := range field[[]string](f.or([]string(nil)), "inverse_weight_names", "a list of texts") {
		if r.Matrices[name] = true; name != embeddingTable {
			f.fail("inverse_weight_names", "lists %.100q, but only %s is supported", name, embeddingTable)
		}
	}
	if tied := f.or(false).flag("tied_output"); tied != (version == 2) {
		f.fail("tied_output", "must be true in version 2, and only there")
	} else if tied != (c.decoder.Tied && r.Matrices[embeddingTable]) {
		f.fail("tied_output", "must be true if the file has no %s and rotates %s, and only then", outputHead, embeddingTable)
	}
	if f.or(false).flag("gdn_v_grouped") && c.family.hybrid {
		r.Grouped = inverse(runIndex(tiledHeads(c.delta), c.delta.ValueDim))
	}
}

func readSigns(f fields) map[int][]float32 {
	var widths []int
	total := 0
	for _, entry := range f.entries("sign_widths") {
		widths = append(widths, entry.count("sign_widths", maxWidth))
		total += widths[len(widths)-1]
	}
	if total > maxWidth {
		f.fail("sign_widths", "adds up to more than %d", maxWidth)
		return nil
	}
	signs, values := map[int][]float32{}, f.integers("sign_values", total)
	for _, width := range widths {
		if signs[width] != nil {
			f.fail("sign_widths", "lists %d twice", width)
		}
		for _, v := range values[:width] {
			if signs[width] = append(signs[width], float32(v)); v != 1 && v != -1 {
				f.fail("sign_values", "holds %d, which is neither 1 nor -1", v)
			}
		}
		values = values[width:]
	}
	return signs
}

// checkRotated refuses a rotation that the plan has left out, since the model would load and write nonsense.
func (l *loader) checkRotated(plan *backend.Plan) error {
	if l.config.decoder.Rotation == nil {
		return nil
	}
	left := maps.Clone(l.config.decoder.Rotation.Matrices)
	delete(left, embeddingTable)
	for _, op := range plan.Ops {
		if product, ok := op.(backend.Linear); ok {
			delete(left, product.Weight.Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(left)) {
		if !l.format.inMTP(name) {
			return fmt.Errorf("%s.weight_names lists %.100q, which is no linear layer of the model", rotationKeys, name)
		}
	}
	return nil
}
