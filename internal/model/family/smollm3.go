package family

import (
	"slices"

	"github.com/idem-llm/idem/internal/model/checkpoint"
	"github.com/idem-llm/idem/internal/model/nn"
	"github.com/idem-llm/idem/internal/text/sample"
)

// smolLM3 is a Llama in which every fourth layer has no positions.
var smolLM3 = Family{
	Name: "smollm3", ModelType: "smollm3", Architecture: "smollm3",
	Sampling: sample.Settings{Temperature: 0.6, TopP: 0.95, RepetitionPenalty: 1},
	read:     readSmolLM3,
}

func readSmolLM3(t *checkpoint.Table) *Network {
	const interval = 4 // a GGUF has no key for it
	n, attention, mlp := readStack(t, Usual{Theta: 2e6, Tied: true})
	pairNeighbours(t, attention)

	turns := allBut(t.Folder.Key("no_rope_layer_interval").Or(interval).Count(checkpoint.MaxLayers), n.Layers)
	// Despite its name, this list has 1 for a layer that has positions. It may go on past the last.
	list := t.Folder.Key("no_rope_layers")
	entries := list.Entries()
	if list.Has() && len(entries) < n.Layers {
		list.Fail("has %d entries for %d layers", len(entries), n.Layers)
	}
	for i := range min(len(entries), n.Layers) {
		turns[i] = entries[i].Whole(0, 1) == 1
	}
	if !slices.Equal(turns, allBut(interval, n.Layers)) {
		t.CannotExport("no_rope_layers other than every fourth")
	}

	n.Layer = func(i int) (nn.Block, nn.Block) {
		attention := attention
		if !turns[i] {
			attention.Rope = nn.Rope{}
		}
		return attention, mlp
	}
	return n
}
