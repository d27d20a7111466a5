package ryzen

import (
	"bytes"
	"maps"
	"slices"
)

// The bounds of the search for anchors that knows nothing of the config.
const (
	voteBytes = 1 << 30
	voteHits  = 96
	maxLag    = 8
	minPairs  = 4
	// minBlocks is how often an offset must recur to be taken for a header.
	minBlocks = 3
)

// find returns the first offsets of a pattern before end, up to most of them.
func (b *blob) find(pattern []byte, end, most int) (offsets []int) {
	next := 0
	for at, piece := range b.pieces(0, end, len(pattern)-1) {
		for from := max(next-at, 0); len(offsets) < most; from = next - at {
			i := bytes.Index(piece[min(from, len(piece)):], pattern)
			if i < 0 {
				break
			}
			offsets, next = append(offsets, at+from+i), at+from+i+len(pattern)
		}
		if len(offsets) == most {
			break
		}
	}
	return offsets
}

// vote is what the places that look like anchors say of the blocks. Weights imitate anchors now and then.
type vote struct {
	hits    []int
	scanned int // bytes
	// stride is 0 if no distance wins. It had votes of the pairs of hits that are lag apart.
	stride, lag, votes, pairs int
}

// holdVote looks for the file's own first two bytes, its epsilon, before ten zeros.
func holdVote(b *blob) vote {
	v := vote{scanned: min(b.size, voteBytes)}
	v.hits = b.find(append(b.bytes(0, 2), make([]byte, 10)...), v.scanned, voteHits)
	if len(v.hits) == voteHits {
		v.scanned = v.hits[voteHits-1]
	}
	v.elect()
	return v
}

func (v *vote) elect() {
	for _, share := range [][2]int{{4, 5}, {2, 3}} {
		for lag := 1; lag <= maxLag && len(v.hits)-lag >= minPairs; lag++ {
			pairs, counts := len(v.hits)-lag, map[int]int{}
			for i := range pairs {
				counts[v.hits[i+lag]-v.hits[i]]++
			}
			for distance, votes := range counts { // at most one has a majority
				if votes*share[1] >= pairs*share[0] {
					v.stride, v.lag, v.votes, v.pairs = distance, lag, votes, pairs
					return
				}
			}
		}
	}
}

// innerHeaders returns every offset but 0 that recurs in blocks of a stride. It abstains on too few blocks.
func (v vote) innerHeaders(stride, layers int) (offsets []int, ok bool) {
	blocks, counts := min(layers, v.scanned/stride), map[int]int{}
	for _, hit := range v.hits {
		if hit < blocks*stride && hit%stride != 0 {
			counts[hit%stride]++
		}
	}
	maps.DeleteFunc(counts, func(_, count int) bool { return count < minBlocks || 2*count < blocks })
	return slices.Sorted(maps.Keys(counts)), blocks >= minBlocks
}
