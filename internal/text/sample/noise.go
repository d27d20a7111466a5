package sample

import (
	"math"
	"math/bits"

	"github.com/idem-llm/idem/internal/base/fmath"
)

// noise gives each token at one position an independent Gumbel variate, -log of an exponential one.
//
// The exponentials are made a block at a time. The least of 64 is an exponential divided by 64, at a
// uniform place, and each other one exceeds it by a fresh exponential. So one hash bounds the noise of
// a whole block, and a draw visits few tokens.
type noise uint64

func newNoise(seed uint64, choice, position int) noise {
	return noise(hash(hash(hash(0, seed), uint64(choice)), uint64(position)))
}

// hash is output number counter of the SplitMix64 stream that starts at key.
func hash(key, counter uint64) uint64 {
	x := key + (counter+1)*0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

func (n noise) blockHash(b int) uint64 { return hash(uint64(n), 1<<32+uint64(b)) }

func (n noise) gumbel(token int32) float64 {
	h := n.blockHash(int(token / block))
	e := float64(exponential(h) / block)
	if int32(h%block) != token%block {
		e += exponential(hash(uint64(n), uint64(token)))
	}
	return -fmath.Log(e)
}

func exponential(h uint64) float64 {
	u := float64((float64(h>>12) + 0.5) * 0x1p-52)
	return -fmath.Log(1 - u)
}

// blockBound exceeds the noise of each token in a block. An exponential is at least its uniform,
// whose size the leading zeros give; one more bit covers every rounding.
func (n noise) blockBound(b int) float64 {
	return float64(float64(bits.LeadingZeros64(n.blockHash(b))+8) * math.Ln2)
}

// tokenBound exceeds one token's noise.
func (n noise) tokenBound(token int32) float64 {
	if b := int(token / block); int32(n.blockHash(b)%block) == token%block {
		return n.blockBound(b)
	}
	return float64(float64(bits.LeadingZeros64(hash(uint64(n), uint64(token)))+2) * math.Ln2)
}

// race returns the admitted token with the largest scaled logit plus noise.
func (r *row) race(cutoff rank, scale float64, n noise) rank {
	top := float64(r.best.logit)
	winner, record := r.best, n.gumbel(r.best.token)
	for b, m := range r.maxima {
		if m < cutoff.logit {
			continue
		}
		bound := n.blockBound(b)
		if float64((float64(m)-top)*scale)+bound < record {
			continue
		}
		for i, logit := range r.block(b) {
			runner := rank{logit, int32(b*block + i)}
			score := float64((float64(logit) - top) * scale)
			if score+bound < record || cutoff.ahead(runner) || score+n.tokenBound(runner.token) < record {
				continue
			}
			score += n.gumbel(runner.token)
			if score > record || (score == record && runner.token < winner.token) {
				winner, record = runner, score
			}
		}
	}
	return winner
}
