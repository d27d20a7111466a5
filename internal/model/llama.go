package model

import (
	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/nn"
	"github.com/idem-llm/idem/internal/sample"
)

// llama is also SmolLM2.
var llama = family{
	name:     "llama",
	folder:   folderTraits{modelType: "llama"},
	gguf:     ggufTraits{architecture: "llama", pairsNeighbours: true},
	sampling: sample.Settings{Temperature: 0.6, TopP: 0.9, RepetitionPenalty: 1},
	plan: func(c *config, w nn.Weights) (*backend.Plan, error) {
		return c.decoder.Plan(w, func(int) (nn.Block, nn.Block) { return c.attention, c.mlp })
	},
}
