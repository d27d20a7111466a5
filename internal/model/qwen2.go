package model

import (
	"github.com/idem-llm/idem/internal/model/nn"
	"github.com/idem-llm/idem/internal/text/sample"
)

// qwen2 is also Qwen2.5.
var qwen2 = family{
	name:     "qwen2",
	folder:   folderTraits{modelType: "qwen2"},
	gguf:     ggufTraits{architecture: "qwen2"},
	sampling: sample.Settings{Temperature: 0.7, TopK: 20, TopP: 0.8, RepetitionPenalty: 1},
	layers: func(c *config) nn.Layers {
		attention := c.attention
		attention.QKVBias, attention.OutBias = true, false
		return func(int) (nn.Block, nn.Block) { return attention, c.mlp }
	},
}
