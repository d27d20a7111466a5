package model

import (
	"github.com/idem-llm/idem/internal/model/nn"
	"github.com/idem-llm/idem/internal/text/sample"
)

// qwen35 is the dense hybrid of attention and Gated DeltaNet, and also Qwen3.6 and Qwen3.8.
var qwen35 = family{
	name:      "qwen3.5",
	folder:    folderTraits{modelType: "qwen3_5", headDim: 256, gainsLessOne: true, layerTypes: map[string]bool{"linear_attention": false}},
	gguf:      ggufTraits{architecture: "qwen35", ffnNorm: "post_attention_norm"},
	hybrid:    true,
	fullEvery: 4,
	sampling:  sample.Settings{Temperature: 1, TopK: 20, TopP: 0.95, RepetitionPenalty: 1},
	layers: func(c *config) nn.Layers {
		return func(layer int) (nn.Block, nn.Block) {
			if c.full[layer] {
				return qwen35Attention(c), c.ffn()
			}
			return c.delta, c.ffn()
		}
	},
}

func qwen35Attention(c *config) nn.Attention {
	a := c.attention
	a.QKNorm, a.Gate = true, nn.GateInQueries
	return a
}
