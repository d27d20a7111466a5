// Package family has one file for each architecture, which names its tensors, reads its keys and assembles
// its layers from package nn, for folders, GGUFs and conversion alike. What several families share is in
// stack.go, rope.go, mixture.go, delta.go, hadamard.go and tower.go.
package family

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/model/checkpoint"
	"github.com/idem-llm/idem/internal/model/nn"
	"github.com/idem-llm/idem/internal/text/sample"
)

// Family is one architecture, written once for every format.
type Family struct {
	Name         string
	ModelType    string          // in config.json
	Architecture string          // in a GGUF
	Sampling     sample.Settings // for what a model leaves unsaid
	// read names the tensors, reads the keys and assembles the layers. Errors stay in the table.
	read  func(*checkpoint.Table) *Network
	tower *towerFamily // or nil
}

// Network is what a family makes of a checkpoint's settings.
type Network struct {
	nn.Decoder
	Layer   nn.Layers
	Context int     // the most tokens in a sequence that the model is meant for
	MTP     *nn.MTP // if the files hold such a head; it has no weights yet

	Family *Family
	Table  *checkpoint.Table
	blocks int // a GGUF's layers, with those of a head
}

// ByModelType returns the family of a config.json. A multimodal model's is that of its text.
func ByModelType(name string) (*Family, error) {
	return find(strings.TrimSuffix(name, "_text"), func(f *Family) string { return f.ModelType })
}

// ByArchitecture returns the family of a GGUF.
func ByArchitecture(name string) (*Family, error) {
	return find(name, func(f *Family) string { return f.Architecture })
}

func find(name string, nameOf func(*Family) string) (*Family, error) {
	var known []string
	for _, f := range families {
		if nameOf(f) == name {
			return f, nil
		}
		if !slices.Contains(known, nameOf(f)) {
			known = append(known, nameOf(f))
		}
	}
	return nil, fmt.Errorf("%.60q is not supported (supported: %s)", name, strings.Join(known, ", "))
}

// Read reads a checkpoint's settings, and none of its weights.
func Read(c *checkpoint.Checkpoint) (*Network, error) {
	key, lookUp := c.Top.Key(checkpoint.Architecture), ByArchitecture
	if c.InFolder() {
		key, lookUp = c.Top.Key("model_type"), ByModelType
	}
	f, err := lookUp(key.Text())
	if err != nil {
		key.Fail("%v", err)
		return nil, c.Err()
	}
	t := c.NewTable(f.Architecture)
	if text := t.Folder.Key("text_config"); text.Has() {
		t.Folder = text
	}
	n := f.read(t)
	n.Family, n.Table = f, t
	return n, c.Err()
}

// InMTP reports whether a stored tensor belongs to a multi-token head.
func (n *Network) InMTP(stored string) bool {
	if n.Table.InFolder() {
		return strings.HasPrefix(stored, "mtp.")
	}
	layer, _ := checkpoint.CutLayer(stored)
	return layer >= n.Layers && layer < n.blocks
}

// Model is a network with its weights and its text.
type Model struct {
	*Network
	*checkpoint.Text
	Plan    *backend.Plan
	Weights *checkpoint.Loader
}

// Load reads a checkpoint's settings and small tensors, and checks the shapes of its matrices without reading them.
func Load(c *checkpoint.Checkpoint, recipe checkpoint.Recipe, storage backend.Storage) (*Model, error) {
	n, err := Read(c)
	if err != nil {
		return nil, err
	}
	n.Storage = storage
	m := &Model{Network: n, Weights: n.Table.NewLoader(recipe)}
	m.Plan, err = n.Plan(m.Weights, n.Layer, nil)
	if err != nil {
		return nil, err
	}
	what := fmt.Sprintf("a %s model of this configuration", n.Family.Name)
	if err := cmp.Or(m.Weights.CheckAllRead(what, func(stored string) bool { return !n.InMTP(stored) }), m.checkRotated()); err != nil {
		return nil, err
	}
	m.Text, err = c.ReadText(n.Vocab, n.Family.Sampling)
	return m, err
}

// PlanWith writes the model's plan again, around a drafter.
func (m *Model) PlanWith(drafter nn.Drafter) (*backend.Plan, error) {
	return m.Decoder.Plan(m.Table.NewLoader(m.Weights.Recipe), m.Layer, drafter)
}
