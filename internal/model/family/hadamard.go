package family

import (
	"fmt"
	"maps"
	"slices"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/model/checkpoint"
	"github.com/idem-llm/idem/internal/model/nn"
)

const hadamardKeys = "prism.hadamard"

// readHadamard reads the rotation of the Bonsai models. It returns nil if the file has none.
func readHadamard(keys checkpoint.Setting, tied bool) *nn.Rotation {
	const table = checkpoint.EmbeddingTable
	names, inverses := keys.Key("weight_names"), keys.Key("inverse_weight_names")
	if !keys.Key("version").Has() && !names.Has() && !inverses.Has() {
		return nil
	}
	version := keys.Key("version").Count(2)
	keys.Key("transform").Choice("normalized-sylvester-walsh-hadamard")
	keys.Key("axis").Choice("input-last-dimension")
	r := &nn.Rotation{Block: keys.Key("block_size").Whole(2, checkpoint.MaxWidth), Matrices: map[string]bool{}}
	if r.Block&(r.Block-1) != 0 {
		keys.Key("block_size").Fail("is %d, which is not a power of two", r.Block)
	}
	if keys.Key("sign_mode").Choice("explicit", "identity") == "explicit" {
		r.Signs = readSigns(keys.Key("sign_widths"), keys.Key("sign_values"))
	}
	for _, name := range names.Texts() {
		r.Matrices[name] = true
	}
	if r.Matrices[table] {
		names.Fail("lists %s, whose rows are looked up", table)
	}
	for _, name := range inverses.Or([]string(nil)).Texts() {
		r.Matrices[name] = true
		if name != table {
			inverses.Fail("lists %.100q, but only %s is supported", name, table)
		}
	}
	key := keys.Key("tied_output")
	if stated := key.Or(false).Flag(); stated != (version == 2) {
		key.Fail("must be true in version 2, and only there")
	} else if stated != (tied && r.Matrices[table]) {
		key.Fail("must be true if the file has no %s and rotates %s, and only then", checkpoint.OutputHead, table)
	}
	return r
}

func readSigns(widthsKey, valuesKey checkpoint.Setting) map[int][]float32 {
	var widths []int
	total := 0
	for _, entry := range widthsKey.Entries() {
		widths = append(widths, entry.Count(checkpoint.MaxWidth))
		total += widths[len(widths)-1]
	}
	if total > checkpoint.MaxWidth {
		widthsKey.Fail("adds up to more than %d", checkpoint.MaxWidth)
		return nil
	}
	signs, values := map[int][]float32{}, valuesKey.Integers(total)
	for _, width := range widths {
		if signs[width] != nil {
			widthsKey.Fail("lists %d twice", width)
		}
		for _, v := range values[:width] {
			signs[width] = append(signs[width], float32(v))
			if v != 1 && v != -1 {
				valuesKey.Fail("holds %d, which is neither 1 nor -1", v)
			}
		}
		values = values[width:]
	}
	return signs
}

// checkRotated refuses a rotation that the plan has left out, since the model would load and write nonsense.
func (m *Model) checkRotated() error {
	if m.Rotation == nil {
		return nil
	}
	left := maps.Clone(m.Rotation.Matrices)
	delete(left, checkpoint.EmbeddingTable)
	for _, op := range m.Plan.Ops {
		if product, ok := op.(backend.Linear); ok {
			delete(left, product.Weight.Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(left)) {
		if !m.InMTP(name) {
			return fmt.Errorf("%s.weight_names lists %.100q, which is no linear layer of the model", hadamardKeys, name)
		}
	}
	return nil
}
