package family

import (
	"github.com/idem-llm/idem/internal/model/checkpoint"
	"github.com/idem-llm/idem/internal/model/nn"
	"github.com/idem-llm/idem/internal/text/sample"
)

// llama is also SmolLM2, and SmolVLM in a GGUF.
var llama = Family{
	Name: "llama", ModelType: "llama", Architecture: "llama",
	Sampling: sample.Settings{Temperature: 0.6, TopP: 0.9, RepetitionPenalty: 1},
	read:     readLlama,
	tower:    &smolTower,
}

func readLlama(t *checkpoint.Table) *Network {
	n, attention, mlp := readStack(t, Usual{Divisors: true})
	pairNeighbours(t, attention)
	n.Layer = func(int) (nn.Block, nn.Block) { return attention, mlp }
	return n
}
