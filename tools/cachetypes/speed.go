package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/idem-llm/idem/internal/backend"
)

const (
	rounds  = 5
	decoded = 8 // tokens in a round
)

// compareSpeed prints the median speeds of f16 and int8, which take turns.
func compareSpeed(s settings) (err error) {
	tokens := make([]int32, chunk)
	for i := range tokens {
		tokens[i] = int32(i * 7 % chunk)
	}
	var both [2]*sequence
	for i, cacheType := range []string{"f16", "int8"} {
		if both[i], err = s.open(cacheType); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, both[i].close()) }()
		if err := both[i].fill(tokens); err != nil {
			return err
		}
	}
	for _, stage := range []struct {
		name         string
		rows, passes int
	}{{"prefill", chunk, 1}, {"decoding", 1, decoded}} {
		var speeds [2][]float64
		for turn := range 2 * rounds {
			start := time.Now()
			for pass := range stage.passes {
				if _, err := both[turn%2].run(s.depth+pass, tokens[:stage.rows], 1); err != nil {
					return err
				}
			}
			speeds[turn%2] = append(speeds[turn%2], float64(stage.rows*stage.passes)/time.Since(start).Seconds())
		}
		floats, integers := median(speeds[0]), median(speeds[1])
		fmt.Printf("%s at %d: f16 %.1f, int8 %.1f tokens/s, ratio %.2f\n", stage.name, s.depth, floats, integers, integers/floats)
	}
	return nil
}

// fill computes one chunk and copies its pages into all the others, since attention's time does not depend on what they hold.
func (q *sequence) fill(tokens []int32) error {
	if _, err := q.run(0, tokens, 0); err != nil {
		return err
	}
	var batch backend.Batch
	for _, page := range q.pages[chunk/backend.PageTokens:] {
		batch.PageCopies = append(batch.PageCopies, backend.Copy{From: page % (chunk / backend.PageTokens), To: page})
	}
	return q.program.Run(&batch, new(backend.Outputs))
}

func median(x []float64) float64 { return slices.Sorted(slices.Values(x))[len(x)/2] }
