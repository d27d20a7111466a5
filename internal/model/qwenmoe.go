package model

import (
	"errors"

	"github.com/idem-llm/idem/internal/model/nn"
)

var qwen3MoE = family{
	name:     "qwen3-moe",
	folder:   folderTraits{modelType: "qwen3_moe"},
	gguf:     ggufTraits{architecture: "qwen3moe"},
	mixture:  true,
	extras:   []extra{experts},
	sampling: qwen3.sampling,
	layers:   qwen3.layers,
}

// qwen35MoE is also Qwen3.6's mixtures.
var qwen35MoE = family{
	name:      "qwen3.5-moe",
	folder:    folderTraits{modelType: "qwen3_5_moe", headDim: 256, gainsLessOne: true, layerTypes: qwen35.folder.layerTypes},
	gguf:      ggufTraits{architecture: "qwen35moe", ffnNorm: qwen35.gguf.ffnNorm},
	hybrid:    true,
	mixture:   true,
	fullEvery: 4,
	extras:    []extra{experts},
	sampling:  qwen35.sampling,
	layers:    qwen35.layers,
}

// experts are a mixture's settings. The hybrids have a shared expert too.
var experts = extra{
	readFolder: func(c *config, f fields) {
		count := "num_experts"
		if !f.has(count) && f.has("num_local_experts") {
			count = "num_local_experts"
		}
		c.mixture = nn.Mixture{
			Experts: f.count(count, maxExperts), Hidden: f.count("moe_intermediate_size", maxWidth),
			Normalise: f.or(c.family.hybrid).flag("norm_topk_prob"),
		}
		c.mixture.Top = f.count("num_experts_per_tok", c.mixture.Experts)
		if c.family.hybrid {
			c.mixture.Shared = f.count("shared_expert_intermediate_size", maxWidth)
		}
		f.or(1).count("decoder_sparse_step", 1)
		if key := "mlp_only_layers"; len(f.entries(key)) > 0 {
			f.fail(key, "is not supported")
		}
	},
	readGGUF: func(c *config, f fields, _ []string) {
		c.mixture = nn.Mixture{
			Experts: f.count("expert_count", maxExperts), Hidden: f.count("expert_feed_forward_length", maxWidth),
			Normalise: f.or(true).flag("expert_weights_norm"),
		}
		c.mixture.Top = f.count("expert_used_count", c.mixture.Experts)
		if c.family.hybrid {
			c.mixture.Shared = f.count("expert_shared_feed_forward_length", maxWidth)
		}
	},
	write: func(c *config, w keyWriter, _ int) error {
		if !c.mixture.Normalise {
			return errors.New("a GGUF cannot hold a norm_topk_prob of false so that llama.cpp obeys it")
		}
		w.set("expert_count", c.mixture.Experts)
		w.set("expert_used_count", c.mixture.Top)
		w.set("expert_feed_forward_length", c.mixture.Hidden)
		if c.mixture.Shared > 0 {
			w.set("expert_shared_feed_forward_length", c.mixture.Shared)
		}
		return nil
	},
}
