package model

import (
	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/nn"
	"github.com/idem-llm/idem/internal/sample"
)

var qwen3 = family{
	name:     "qwen3",
	folder:   folderTraits{modelType: "qwen3", headDim: 128},
	gguf:     ggufTraits{architecture: "qwen3"},
	sampling: sample.Settings{Temperature: 0.6, TopK: 20, TopP: 0.95, RepetitionPenalty: 1},
	plan: func(c *config, w nn.Weights) (*backend.Plan, error) {
		attention := c.attention
		attention.QKNorm = true
		return c.decoder.Plan(w, func(int) (nn.Block, nn.Block) { return attention, c.mlp })
	},
}
