// Command cachetypes compares the cache types on one model, on the CPU: how far their logits are from
// those of f16, or how fast they are deep in a context.
//
//	cachetypes [-depth 4000] -text FILE MODEL
//	cachetypes [-depth 16000] -speed MODEL
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/cpu"
	"github.com/idem-llm/idem/internal/model"
)

// chunk is the tokens of a pass in prefill.
const chunk = 256

type settings struct {
	path, quantize string
	depth          int
	cpu            cpu.Options
}

func main() {
	var s settings
	text := flag.String("text", "", "measure the divergence on this `FILE`")
	speed := flag.Bool("speed", false, "measure prefill and decoding")
	flag.IntVar(&s.depth, "depth", 0, "in tokens; by default 4000 for -text and 16000 for -speed")
	flag.StringVar(&s.quantize, "quantize", "", "the `TYPE` to round the weights to; rounded activations swamp the divergence")
	flag.IntVar(&s.cpu.Threads, "threads", 0, "by default one for each core")
	flag.StringVar(&s.cpu.ISA, "isa", "auto", "the instruction set")
	flag.Parse()
	s.path = flag.Arg(0)
	var err error
	switch {
	case flag.NArg() != 1 || *speed == (*text != "") || s.depth != 0 && s.depth < chunk:
		err = fmt.Errorf("give either -text or -speed, a -depth of at least %d, and then one model", chunk)
	case *speed:
		s.depth = cmp.Or(s.depth, 16000)
		err = compareSpeed(s)
	default:
		s.depth = cmp.Or(s.depth, 4000)
		err = compareLogits(s, *text)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "cachetypes:", err)
		os.Exit(1)
	}
}

// sequence is a model with room for one, a chunk longer than the depth.
type sequence struct {
	model   *model.Model
	program backend.Program
	pages   []int
}

func (s settings) open(cacheType string) (*sequence, error) {
	executor, err := cpu.New(s.cpu)
	if err != nil {
		return nil, err
	}
	m, err := model.Open(s.path, model.Options{CacheType: cacheType, Quantize: s.quantize})
	if err != nil {
		return nil, err
	}
	q := &sequence{model: m}
	for page := 0; page*backend.PageTokens < s.depth+chunk; page++ {
		q.pages = append(q.pages, page)
	}
	q.program, err = executor.Compile(m.Plan, backend.Limits{Rows: chunk, Logits: chunk, Context: s.depth + chunk, Pages: len(q.pages), Slots: 1})
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return q, nil
}

func (q *sequence) close() error { return errors.Join(q.program.Close(), q.model.Close()) }

// run returns the logits of the last so many tokens, which hold until the next pass.
func (q *sequence) run(start int, tokens []int32, logits int) ([][]float32, error) {
	var out backend.Outputs
	err := q.program.Run(&backend.Batch{Runs: []backend.Run{{Tokens: tokens, Start: start, Pages: q.pages, Logits: logits}}}, &out)
	return out.Logits, err
}
