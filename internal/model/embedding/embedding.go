// Package embedding is what an embedder or a reranker does around its plan: it gives the plan its positions,
// and turns the last layer's rows into a vector or a score. That runs on the host for every backend, in
// float64 and in a fixed order.
package embedding

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math"

	"github.com/idem-llm/idem/internal/base/fmath"
)

// The ways to make one row of a text's rows, by sentence-transformers' names.
const (
	Mean  = "mean"
	First = "cls"
	Last  = "lasttoken"
)

// Pipeline describes an embedder or, with a Head, a reranker.
type Pipeline struct {
	Width int // of the last layer's rows
	Limit int // the most tokens in one input
	// Entry names the plan's entry in which all rows of a text see each other. If it is empty, the main plan is
	// causal, and its result has only the last row.
	Entry string
	// Positions and Types are tables of rows. The sum of a token's two is the entry's input.
	Positions, Types []float32

	Pooling   string
	Normalize bool
	Head      *Head

	Prompts       map[string]string // that may precede a text, by name
	DefaultPrompt string            // a name, or ""
}

// Head scores the pooled row: a square layer with tanh, and then one output.
type Head struct {
	Dense, DenseBias []float32
	Out, OutBias     []float32
	Sigmoid          bool
}

// AppendInput appends the entry's input for a text of so many tokens. Nil types are all 0.
func (p *Pipeline) AppendInput(input []float32, tokens int, types []uint8) []float32 {
	start := len(input)
	input = append(input, p.Positions[:tokens*p.Width]...)
	for i := range tokens {
		kind := 0
		if types != nil {
			kind = int(types[i])
		}
		row := input[start+i*p.Width:][:p.Width]
		for j, v := range p.Types[kind*p.Width:][:len(row)] {
			row[j] += v
		}
	}
	return input
}

// Reduce makes the vector of a text's rows, cut to so many dimensions. A reranker's has one: the score.
func (p *Pipeline) Reduce(rows [][]float32, dimensions int) []float32 {
	values := p.pool(rows)
	if p.Head != nil {
		return []float32{p.Head.score(values)}
	}
	values = values[:dimensions]
	length := 1.0
	if p.Normalize {
		squares := 0.0
		for _, v := range values {
			squares += float64(v * v)
		}
		length = max(math.Sqrt(squares), 1e-12) // PyTorch's floor
	}
	vector := make([]float32, dimensions)
	for i, v := range values {
		vector[i] = float32(v / length)
	}
	return vector
}

func (p *Pipeline) pool(rows [][]float32) []float64 {
	switch p.Pooling {
	case First:
		rows = rows[:1]
	case Last:
		rows = rows[len(rows)-1:]
	}
	mean := make([]float64, p.Width)
	for _, row := range rows {
		for i, v := range row[:len(mean)] {
			mean[i] += float64(v)
		}
	}
	for i := range mean {
		mean[i] /= float64(len(rows))
	}
	return mean
}

func (h *Head) score(x []float64) float32 {
	hidden := make([]float64, len(x))
	for i := range hidden {
		hidden[i] = float64(2*sigmoid(2*affine(h.Dense[i*len(x):], h.DenseBias[i], x))) - 1 // tanh
	}
	score := affine(h.Out, h.OutBias[0], hidden)
	if h.Sigmoid {
		score = sigmoid(score)
	}
	return float32(score)
}

func affine(weights []float32, bias float32, x []float64) float64 {
	sum := float64(bias)
	for i, v := range x {
		sum += float64(float64(weights[i]) * v) // the conversion keeps Go from fusing the two
	}
	return sum
}

func sigmoid(x float64) float64 { return 1 / (1 + fmath.Exp(-x)) }

// Digest covers all that can change a result and is not in the plan.
func (p *Pipeline) Digest() string {
	h, head := sha256.New(), p.Head
	if head == nil {
		head = new(Head)
	}
	_, _ = fmt.Fprintf(h, "%d %s %t %t %q %q", p.Limit, p.Pooling, p.Normalize, head.Sigmoid, p.DefaultPrompt, p.Prompts)
	for _, table := range [][]float32{p.Positions, p.Types, head.Dense, head.DenseBias, head.Out, head.OutBias} {
		_, _ = fmt.Fprintf(h, " %d:", len(table))
		_ = binary.Write(h, binary.LittleEndian, table) // a hash takes everything
	}
	return string(h.Sum(nil))
}
