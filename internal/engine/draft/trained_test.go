package draft_test

import (
	"encoding/binary"
	"encoding/json"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/backend/cpu"
	"github.com/idem-llm/idem/internal/model/modeltest"
	"github.com/idem-llm/idem/internal/text/sample"
)

// untrained returns a copy of a bfloat16 fixture in which the tensors of some prefix are shuffled.
func untrained(t *testing.T, f modeltest.Fixture, prefix string) string {
	t.Helper()
	path := filepath.Join(f.Copy(t), "model.safetensors")
	file, err := os.ReadFile(path)
	must(t, err)
	start := 8 + binary.LittleEndian.Uint64(file)
	var header map[string]struct {
		Offsets [2]int `json:"data_offsets"`
	}
	must(t, json.Unmarshal(file[8:start], &header))
	for name, tensor := range header {
		if data := file[start:][tensor.Offsets[0]:tensor.Offsets[1]]; strings.HasPrefix(name, prefix) {
			rand.New(rand.NewPCG(uint64(tensor.Offsets[0]), 0)).Shuffle(len(data)/2, func(i, j int) {
				data[2*i], data[2*i+1], data[2*j], data[2*j+1] = data[2*j], data[2*j+1], data[2*i], data[2*i+1]
			})
		}
	}
	must(t, os.WriteFile(path, file, 0o600))
	return filepath.Dir(path)
}

// tokensPerPass continues the toy's prompts with drafts of 7. The drafter draws with the target's seed,
// plus an offset.
func tokensPerPass(t *testing.T, p pairing, temperature float64, offset uint64) float64 {
	t.Helper()
	const depth, length, seeds = 7, 25, 3
	data, err := os.ReadFile(modeltest.Toy.Folder() + "-prompts.json")
	must(t, err)
	var prompts [][]int32
	must(t, json.Unmarshal(data, &prompts))
	r, emitted, passes := newRig(t, p, cpu.Options{Threads: 1}), 0, 0
	for i, prompt := range slices.Repeat(prompts, seeds) {
		drawWith := func(seed uint64) func(int, []float32) int32 {
			return func(position int, logits []float32) int32 {
				sampler := sample.New(len(logits))
				must(t, sampler.Load(logits))
				token, err := sampler.Draw(sample.NewSequence(sample.Settings{Temperature: temperature, RepetitionPenalty: 1}, seed, 0, nil), position, nil)
				must(t, err)
				return token
			}
		}
		tokens, draw := slices.Clone(prompt), drawWith(uint64(i))
		r.done[0] = 0
		for r.catchUp(0, tokens); len(tokens) < length; passes++ {
			drafted, _ := r.propose(0, tokens, depth, drawWith(uint64(i)+offset))
			for right, row := range r.pass(0, slices.Concat(tokens[len(tokens)-1:], drafted), depth) {
				tokens = append(tokens, draw(len(tokens), row))
				if right == depth || tokens[len(tokens)-1] != drafted[right] {
					r.keep(0, right)
					break
				}
			}
		}
		emitted += len(tokens) - len(prompt)
	}
	return float64(emitted) / float64(passes)
}

func TestTrainedDraftersGain(t *testing.T) {
	toy := modeltest.Toy.Folder()
	for name, c := range map[string]struct{ trained, untrained pairing }{
		"mtp": {pairing{target: toy, drafter: "mtp"}, pairing{target: untrained(t, modeltest.Toy, "mtp."), drafter: "mtp"}},
		"dflash": {
			pairing{target: toy, drafter: modeltest.ToyDFlash.Folder()},
			pairing{target: toy, drafter: untrained(t, modeltest.ToyDFlash, "")},
		},
		"dflash2": {
			pairing{target: toy, drafter: modeltest.ToyDFlash2.Folder()},
			pairing{target: toy, drafter: untrained(t, modeltest.ToyDFlash2, "")},
		},
	} {
		greedy, sampled := tokensPerPass(t, c.trained, 0, 0), tokensPerPass(t, c.trained, 1, 0)
		unshared, baseline := tokensPerPass(t, c.trained, 1, 1000), tokensPerPass(t, c.untrained, 0, 0)
		t.Logf("%s: %.2f tokens a pass greedy, %.2f sampled, %.2f sampled with other noise, %.2f untrained", name, greedy, sampled, unshared, baseline)
		if greedy < 3*baseline || sampled < 2*baseline || sampled <= unshared {
			t.Errorf("%s gains too little", name)
		}
	}
}
