package model

import (
	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/nn"
	"github.com/idem-llm/idem/internal/sample"
)

// qwen35 is the dense hybrid of attention and Gated DeltaNet, and also Qwen3.6 and Qwen3.8.
var qwen35 = family{
	name:     "qwen3.5",
	folder:   folderTraits{modelType: "qwen3_5", headDim: 256, gainsLessOne: true},
	gguf:     ggufTraits{architecture: "qwen35", ffnNorm: "post_attention_norm"},
	hybrid:   true,
	sampling: sample.Settings{Temperature: 1, TopK: 20, TopP: 0.95, RepetitionPenalty: 1},
	plan: func(c *config, w nn.Weights) (*backend.Plan, error) {
		attention := c.attention
		attention.QKNorm, attention.Gated = true, true
		return c.decoder.Plan(w, func(layer int) (nn.Block, nn.Block) {
			if c.attends[layer] {
				return attention, c.mlp
			}
			return c.delta, c.mlp
		})
	},
}
