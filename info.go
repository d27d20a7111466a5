package idem

import (
	"cmp"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/engine"
)

// Info describes a model as it was loaded.
type Info struct {
	Name       string // the repository, or the last element of the path
	Path       string
	Family     string
	Format     string
	Layers     int
	Vocabulary int // the width of a row of logits
	Context    int // most tokens in one sequence, prompt and answer together
	Tensors    []TensorType
	// Fingerprint changes with anything that can change the logits: weights, their settings, or a
	// release that changes the arithmetic.
	Fingerprint string
	Sampling    Sampling // the model's defaults, else its family's
	Drafters    Drafters

	ISA     string
	Threads int
	// BatchWidth words the most rows in one pass, and where that number comes from. Inspect leaves it empty.
	BatchWidth string
	Capacity   int // most sequences that run or wait
	Memory     MemoryPlan
}

// TensorType counts a model's tensors of one type.
type TensorType struct {
	Name           string
	Tensors        int
	Weights, Bytes int64
}

// MemoryPlan divides the memory budget. Sizes are in bytes.
type MemoryPlan struct {
	Budget                           int64 // the sum of the next four
	Weights, Scratch, Runtime, State int64
	PerToken                         int64 // of State, for keys and values
	PerSnapshot                      int64 // of State, for a sequence's recurrent planes; 0 if it has none

	summary string
}

// String words the plan in one line.
func (p MemoryPlan) String() string { return p.summary }

func (p *prepared) info(fingerprint string) Info {
	files, memory, defaults := p.files, p.memory, p.files.Sampling
	info := Info{
		Name: p.name, Path: p.path, Family: files.Family, Format: files.Format, Layers: files.Layers,
		Vocabulary: files.Vocab, Context: memory.Limits.Context, Fingerprint: fingerprint, Drafters: p.drafters,
		Sampling: Sampling{
			Temperature: defaults.Temperature, TopK: defaults.TopK, TopP: defaults.TopP, MinP: defaults.MinP,
			RepetitionPenalty: defaults.RepetitionPenalty, PresencePenalty: defaults.PresencePenalty,
			FrequencyPenalty: defaults.FrequencyPenalty,
		},
		ISA: p.backend.ISA(), Threads: p.backend.Threads(), Capacity: memory.Parallel + cmp.Or(p.opts.Queue, engine.DefaultQueue),
		Memory: MemoryPlan{
			Budget: memory.Budget, Weights: memory.Footprint.Host.Weights, Scratch: memory.Footprint.Host.Scratch,
			Runtime: memory.Reserve, State: memory.State,
			PerToken: memory.Footprint.Page / backend.PageTokens, PerSnapshot: memory.Footprint.Slot,
			summary: memory.String(),
		},
	}
	for _, t := range files.Types() {
		info.Tensors = append(info.Tensors, TensorType{t.Type.String(), t.Tensors, t.Weights, t.Bytes})
	}
	return info
}
