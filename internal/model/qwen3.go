package model

import (
	"github.com/idem-llm/idem/internal/model/nn"
	"github.com/idem-llm/idem/internal/text/sample"
)

var qwen3 = family{
	name:     "qwen3",
	folder:   folderTraits{modelType: "qwen3", headDim: 128},
	gguf:     ggufTraits{architecture: "qwen3"},
	sampling: sample.Settings{Temperature: 0.6, TopK: 20, TopP: 0.95, RepetitionPenalty: 1},
	layers: func(c *config) nn.Layers {
		attention := c.attention
		attention.QKNorm = true
		return func(int) (nn.Block, nn.Block) { return attention, c.ffn() }
	},
}
