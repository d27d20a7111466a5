package modeltest

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"
)

// The fixtures in testdata/drafters. All have the vocabulary of those in testdata/models, so Qwen3 and
// Qwen35Odd can draft for them as small models.
const (
	// Target is a random hybrid with an MTP head and a context of 4,096. The next four draft for it.
	Target       Fixture = "../drafters/target"
	DFlash       Fixture = "../drafters/dflash"        // full layers, scaled embeddings and capped logits
	DFlashCausal Fixture = "../drafters/dflash-causal" // a causal sliding layer; reads the last layer
	DFlashWindow Fixture = "../drafters/dflash-window" // a window of 100
	DFlash2      Fixture = "../drafters/dflash2"       // a window shorter than its block; a layer without rotation

	RippleDFlash2 Fixture = "../drafters/ripple-dflash2" // drafts for Ripple

	// Toy is a hybrid with an MTP head, trained on a small language. It and its drafters have no GGUF.
	Toy        Fixture = "../drafters/toy"
	ToyDFlash  Fixture = "../drafters/toy-dflash"
	ToyDFlash2 Fixture = "../drafters/toy-dflash2"
)

const draftVocab = 323

// Draft is what a reference drafted after the first Length tokens of a sequence.
type Draft struct {
	Length   int
	Tokens   []int32
	LogProbs [][]float32 // that each was drawn from; -Inf for a token that was no candidate
}

// Drafts returns a sequence and a reference's drafts within it, for a random drafter or for Target's head.
func (f Fixture) Drafts(t testing.TB) (tokens []int32, drafts []Draft) {
	t.Helper()
	data, err := os.ReadFile(f.Folder() + ".drafts")
	check(t, err)
	r := bytes.NewReader(data)
	ints := func(n int32) []int32 {
		values := make([]int32, n)
		check(t, binary.Read(r, binary.LittleEndian, values))
		return values
	}
	tokens = ints(ints(1)[0])
	for r.Len() > 0 {
		sizes := ints(2)
		d := Draft{Length: int(sizes[0]), Tokens: ints(sizes[1])}
		for range d.Tokens {
			row := make([]float32, draftVocab)
			check(t, binary.Read(r, binary.LittleEndian, row))
			d.LogProbs = append(d.LogProbs, row)
		}
		drafts = append(drafts, d)
	}
	return tokens, drafts
}

// SpeculatorsCopy returns a temporary copy of DFlash2 in the layout of the speculators library.
func SpeculatorsCopy(t testing.TB) string {
	t.Helper()
	dir := DFlash2.Copy(t)
	config, err := os.ReadFile(DFlash2.Folder() + "-speculators.json")
	check(t, err)
	check(t, os.WriteFile(filepath.Join(dir, "config.json"), config, 0o600))
	return dir
}
