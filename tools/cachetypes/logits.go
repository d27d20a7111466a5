package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"

	"github.com/idem-llm/idem/internal/model"
	"github.com/idem-llm/idem/internal/text/tokenizer"
)

// compareLogits prints each type's mean KL divergence from f16, whose attention is float32, over the last chunk.
func compareLogits(s settings, file string) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	var exact [][]float64
	for _, cacheType := range model.CacheTypes() {
		rows, err := lastChunk(s, cacheType, string(text))
		if err != nil {
			return err
		}
		if exact == nil {
			exact = rows
			continue
		}
		var sum float64
		for i, row := range rows {
			for token, want := range exact[i] {
				sum += math.Exp(want) * (want - row[token])
			}
		}
		fmt.Printf("%s: mean KL divergence of %.1f millionths, in the last %d of %d positions\n", cacheType, 1e6*sum/chunk, chunk, s.depth)
	}
	return nil
}

// lastChunk returns the log-probabilities at the positions just before the depth.
func lastChunk(s settings, cacheType, text string) (rows [][]float64, err error) {
	q, err := s.open(cacheType)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, q.close()) }()
	tokens, last := q.model.Tokenizer.Encode(text, tokenizer.Options{}), s.depth-chunk
	if len(tokens) < s.depth {
		return nil, fmt.Errorf("the text has %d tokens, fewer than the depth of %d", len(tokens), s.depth)
	}
	for start := 0; start < last; start += chunk {
		if _, err := q.run(start, tokens[start:min(start+chunk, last)], 0); err != nil {
			return nil, err
		}
	}
	logits, err := q.run(last, tokens[last:s.depth], chunk)
	for _, row := range logits {
		rows = append(rows, logSoftmax(row))
	}
	return rows, err
}

func logSoftmax(logits []float32) []float64 {
	peak, sum, row := float64(slices.Max(logits)), 0.0, make([]float64, len(logits))
	for _, x := range logits {
		sum += math.Exp(float64(x) - peak)
	}
	shift := peak + math.Log(sum)
	for i, x := range logits {
		row[i] = float64(x) - shift
	}
	return row
}
