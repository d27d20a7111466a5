package family

import (
	"github.com/idem-llm/idem/internal/model/checkpoint"
	"github.com/idem-llm/idem/internal/model/nn"
	"github.com/idem-llm/idem/internal/text/sample"
)

var (
	qwen3 = Family{
		Name: "qwen3", ModelType: "qwen3", Architecture: "qwen3",
		Sampling: sample.Settings{Temperature: 0.6, TopK: 20, TopP: 0.95, RepetitionPenalty: 1},
		read:     readQwen3,
	}
	qwen3MoE = Family{Name: "qwen3-moe", ModelType: "qwen3_moe", Architecture: "qwen3moe", Sampling: qwen3.Sampling, read: readQwen3MoE}
)

func readQwen3(t *checkpoint.Table) *Network {
	n, attention, mlp := readStack(t, Usual{HeadDim: 128})
	attention.QKNorm = true
	n.Layer = func(int) (nn.Block, nn.Block) { return attention, mlp }
	return n
}

func readQwen3MoE(t *checkpoint.Table) *Network {
	n, attention, _ := readStack(t, Usual{Experts: true})
	attention.QKNorm = true
	experts := readMixture(t, false)
	n.Layer = func(int) (nn.Block, nn.Block) { return attention, experts }
	return n
}
