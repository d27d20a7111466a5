package model

import (
	"github.com/idem-llm/idem/internal/model/nn"
	"github.com/idem-llm/idem/internal/text/sample"
)

// llama is also SmolLM2.
var llama = family{
	name:     "llama",
	folder:   folderTraits{modelType: "llama"},
	gguf:     ggufTraits{architecture: "llama", pairsNeighbours: true},
	sampling: sample.Settings{Temperature: 0.6, TopP: 0.9, RepetitionPenalty: 1},
	layers: func(c *config) nn.Layers {
		return func(int) (nn.Block, nn.Block) { return c.attention, c.mlp }
	},
}
