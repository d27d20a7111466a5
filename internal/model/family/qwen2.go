package family

import (
	"github.com/idem-llm/idem/internal/model/checkpoint"
	"github.com/idem-llm/idem/internal/model/nn"
	"github.com/idem-llm/idem/internal/text/sample"
)

// qwen2 is also Qwen2.5.
var qwen2 = Family{
	Name: "qwen2", ModelType: "qwen2", Architecture: "qwen2",
	Sampling: sample.Settings{Temperature: 0.7, TopK: 20, TopP: 0.8, RepetitionPenalty: 1},
	read:     readQwen2,
}

func readQwen2(t *checkpoint.Table) *Network {
	n, attention, mlp := readStack(t, Usual{})
	attention.QKVBias, attention.OutBias = true, false
	n.Layer = func(int) (nn.Block, nn.Block) { return attention, mlp }
	return n
}
