package sample

import (
	"math"

	"github.com/idem-llm/idem/internal/base/fmath"
)

var negInf = float32(math.Inf(-1))

// rank orders tokens: the larger logit is ahead, and among equals the lower id.
type rank struct {
	logit float32
	token int32
}

func (a rank) ahead(b rank) bool {
	return a.logit > b.logit || (a.logit == b.logit && a.token < b.token)
}

// atLeast is the cutoff that admits every logit from the given one up.
func atLeast(logit float32) rank { return rank{logit, math.MaxInt32} }

// stricter returns the cutoff that admits fewer tokens. A cutoff admits those that it is not ahead of.
func stricter(a, b rank) rank {
	if a.ahead(b) {
		return a
	}
	return b
}

// row is logits with the maximum of each block, which lets every later pass skip most of them.
type row struct {
	logits []float32
	maxima []float32
	best   rank
}

// load reports whether all logits are finite. The row is usable also if some are -Inf.
func (r *row) load(logits []float32) bool {
	r.logits = logits
	whole := len(logits) / block
	finite := blockMaxima(r.maxima[:whole], logits)
	if rest := logits[whole*block:]; len(rest) > 0 {
		var padded [block]float32
		for i := range padded {
			padded[i] = rest[min(i, len(rest)-1)]
		}
		finite = blockMaximaGo(r.maxima[whole:], padded[:]) && finite
	}
	first, top := 0, negInf
	for b, m := range r.maxima {
		if m > top {
			first, top = b, m
		}
	}
	r.best = rank{logit: negInf}
	for i, logit := range r.block(first) {
		if logit > r.best.logit {
			r.best = rank{logit, int32(first*block + i)}
		}
	}
	return finite
}

func (r *row) block(b int) []float32 {
	return r.logits[b*block : min((b+1)*block, len(r.logits))]
}

// top fills heap with the leading tokens, as a heap whose root is the last of them.
func (r *row) top(heap []rank) {
	for i := range heap {
		heap[i] = atLeast(negInf)
	}
	for b, m := range r.maxima {
		if m <= heap[0].logit {
			continue
		}
		for i, logit := range r.block(b) {
			if logit > heap[0].logit { // ids rise, so an equal logit is behind
				replaceRoot(heap, rank{logit, int32(b*block + i)})
			}
		}
	}
}

func replaceRoot(heap []rank, r rank) {
	i := 0
	for child := 1; child < len(heap); child = 2*i + 1 {
		if child+1 < len(heap) && heap[child].ahead(heap[child+1]) {
			child++
		}
		if !r.ahead(heap[child]) {
			break
		}
		heap[i], i = heap[child], child
	}
	heap[i] = r
}

// mass sums the weights of the tokens that cutoff admits, in the order of their ids.
func (r *row) mass(cutoff rank, scale float64) float64 {
	var sum float64
	top := float64(r.best.logit)
	for b, m := range r.maxima {
		if m < cutoff.logit || (top-float64(m))*scale >= maxDepth {
			continue
		}
		for i, logit := range r.block(b) {
			if !cutoff.ahead(rank{logit, int32(b*block + i)}) {
				sum += weight(float64((top - float64(logit)) * scale))
			}
		}
	}
	return sum
}

const (
	maxDepth   = 40 // a token this many nats under the best weighs nothing
	depthSteps = 64
)

var stepWeights = func() (w [maxDepth * depthSteps]float64) {
	for i := range w {
		w[i] = fmath.Exp(-float64(i) / depthSteps)
	}
	return w
}()

// weight is exp(-depth) within 3 parts in 10⁹, several times faster than fmath.Exp.
func weight(depth float64) float64 {
	if depth >= maxDepth {
		return 0
	}
	i := int(depth * depthSteps)
	x := float64(float64(i)/depthSteps) - depth
	return float64(stepWeights[i] * (float64(x*(float64(x*(float64(x*(1.0/6))+0.5))+1)) + 1))
}
