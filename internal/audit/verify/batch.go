package verify

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/rand/v2"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/assemble"
	"github.com/idem-llm/idem/internal/backend"
)

const (
	// maxBatchWidth is past every kernel's tile, and keeps a pass's logits small.
	maxBatchWidth = 96
	// batchStart is where the second run begins, and batchExtra how many more rows than the width it has.
	batchStart, batchExtra = 13, 5
)

// BatchResult compares every row of logits from full passes with that from one token at a time.
type BatchResult struct {
	Verdict   Verdict `json:"verdict"`
	Width     int     `json:"width"`
	Launches  int     `json:"launches"` // of batched passes
	Rows      int     `json:"rows"`
	Identical int     `json:"identical"`
	Detail    string  `json:"detail,omitempty"` // the first difference
}

// String words the result in one line.
func (b BatchResult) String() string {
	text := fmt.Sprintf("Batch check: %d/%d rows identical to one at a time, in %d passes of up to %d rows, from positions 0 and %d: %s",
		b.Identical, b.Rows, b.Launches, b.Width, batchStart, b.Verdict)
	if b.Detail != "" {
		text += ": " + b.Detail
	}
	return text
}

// checkModelBatch runs the batch check below the engine, which asks for the logits of only a prompt's last row.
func checkModelBatch(ctx context.Context, path string, opts idem.Options) (result *BatchResult, err error) {
	width := min(cmp.Or(opts.Chunk, maxBatchWidth), maxBatchWidth)
	err = assemble.WithProgram(ctx, path, assemble.Options{
		Threads: opts.Threads, ISA: opts.ISA, Device: opts.Device, Memory: opts.Memory, DeviceMemory: opts.DeviceMemory,
		Quantize: opts.Quantize, CacheType: opts.CacheType, Draft: idem.DraftNone, CacheDir: opts.CacheDir, CacheDisk: -1,
		Context: batchStart + width + batchExtra, Chunk: 1, Parallel: max(width, 2),
	}, func(program backend.Program, vocab int) error {
		result, err = checkBatch(ctx, program, vocab)
		return err
	})
	return result, err
}

// batchCheck runs one sequence in pages 1 and up and in slot 0. Page 0 and slot 1 hold its state at batchStart.
type batchCheck struct {
	program backend.Program
	tokens  []int32
	pages   []int
}

func checkBatch(ctx context.Context, program backend.Program, vocab int) (*BatchResult, error) {
	r := &BatchResult{Verdict: Pass, Width: min(program.Limits().Rows, program.Limits().Logits, program.Limits().Context-batchStart-batchExtra)}
	c, random := batchCheck{program: program}, rand.New(rand.NewPCG(1, 2))
	for position := range batchStart + r.Width + batchExtra {
		c.tokens = append(c.tokens, random.Int32N(int32(vocab)))
		if position%backend.PageTokens == 0 {
			c.pages = append(c.pages, len(c.pages)+1)
		}
	}
	if err := c.reserve(); err != nil {
		return nil, err
	}
	want, _, err := c.run(ctx, 0, 1, true)
	if err != nil {
		return nil, err
	}
	for _, start := range []int{batchStart, 0} {
		got, launches, err := c.run(ctx, start, r.Width, false)
		if err != nil {
			return nil, err
		}
		r.Launches, r.Rows = r.Launches+launches, r.Rows+len(got)
		for i, row := range got {
			if row == want[start+i] {
				r.Identical++
			} else if r.Verdict != Fail {
				r.Verdict, r.Detail = Fail, fmt.Sprintf("position %d differs in the run from %d", start+i, start)
			}
		}
	}
	if r.Width == 1 && r.Verdict == Pass {
		r.Verdict, r.Detail = Inconclusive, "no pass had more than one row"
	}
	return r, nil
}

func (c *batchCheck) reserve() (err error) {
	for page := range len(c.pages) + 1 {
		err = cmp.Or(err, c.program.Reserve(backend.Ref{Kind: backend.Page, N: page}))
	}
	for slot := range min(c.program.Limits().Slots, 2) {
		err = cmp.Or(err, c.program.Reserve(backend.Ref{Kind: backend.Slot, N: slot}))
	}
	return err
}

// run returns a digest of each row from start on. With save, it saves the state that a later start needs.
func (c *batchCheck) run(ctx context.Context, start, width int, save bool) (digests [][sha256.Size]byte, launches int, err error) {
	// What an earlier run left must not stand in for what this one fails to write.
	for _, page := range c.pages {
		err := c.program.WriteState(backend.Ref{Kind: backend.Page, N: page}, func(state []byte) error {
			clear(state)
			return nil
		})
		if err != nil {
			return nil, 0, err
		}
	}
	hasSlots := c.program.Footprint().Slot > 0
	var out backend.Outputs
	for position := start; position < len(c.tokens); position, launches = position+width, launches+1 {
		end := min(position+width, len(c.tokens))
		batch := backend.Batch{Runs: []backend.Run{{
			Tokens: c.tokens[position:end], Start: position, Pages: c.pages[:(end-1)/backend.PageTokens+1], Logits: end - position,
		}}}
		if position == batchStart && (save || start == batchStart) {
			page, slot := backend.Copy{From: 0, To: 1}, backend.Copy{From: 1, To: 0}
			if save {
				page, slot = slot, page
			}
			batch.PageCopies = []backend.Copy{page}
			if hasSlots {
				batch.SlotCopies = []backend.Copy{slot}
			}
		}
		if err := cmp.Or(ctx.Err(), c.program.Run(&batch, &out)); err != nil {
			return nil, 0, err
		}
		for _, row := range out.Logits {
			bits, _ := binary.Append(nil, binary.LittleEndian, row) // floats have a fixed size
			digests = append(digests, sha256.Sum256(bits))
		}
	}
	return digests, launches, nil
}
