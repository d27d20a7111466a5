package tokenizer

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
)

// merge says that a pair of tokens joins into result. The lowest rank goes first.
type merge struct {
	pair   uint64 // zero in a free slot
	rank   uint32
	result int32
}

// mergeTable is open-addressed, and its length a power of two.
type mergeTable []merge

func pairKey(left, right int32) uint64 { return uint64(left+1)<<32 | uint64(uint32(right)) }

// slot returns the entry for a pair, or the free one where it belongs.
func (t mergeTable) slot(pair uint64) *merge {
	hash := pair * 0x9E3779B97F4A7C15
	hash = (hash ^ hash>>32) * 0xD6E8FEB86659FD93 >> 32
	for mask := uint64(len(t) - 1); ; hash++ {
		if m := &t[hash&mask]; m.pair == pair || m.pair == 0 {
			return m
		}
	}
}

func listedMerges(v *vocabulary, list []string, decode unspell) (mergeTable, error) {
	// Resolving first and inserting afterwards keeps one table in cache at a time.
	found := make([]merge, len(list))
	var workers sync.WaitGroup
	share := max(len(list)/runtime.GOMAXPROCS(0)+1, 1<<12)
	for from := 0; from < len(list); from += share {
		workers.Go(func() { resolveMerges(v, found[from:min(from+share, len(list))], list[from:], decode) })
	}
	workers.Wait()
	added := newAddedTokens(v)
	for rank := range found {
		found[rank].rank = uint32(rank)
		if found[rank].pair != 0 {
			continue
		}
		// Plain text must not merge into a control token.
		a, b, _ := strings.Cut(list[rank], " ")
		if added.find(string(decode(decode(nil, a), b))) == None && added.find(a) == None && added.find(b) == None {
			return nil, fmt.Errorf("merge %d (%.60q) does not join two tokens of the vocabulary into a third", rank, list[rank])
		}
	}
	return newMergeTable(slices.DeleteFunc(found, func(m merge) bool { return m.pair == 0 })), nil
}

// resolveMerges sets the pair and result of each merge whose three tokens exist.
func resolveMerges(v *vocabulary, found []merge, list []string, decode unspell) {
	var text []byte
	var parts [findBatch][]byte
	var ids [findBatch]int32
	for group := range slices.Chunk(found, findBatch/3) {
		text = text[:0]
		for i, line := range list[:len(group)] {
			a, b, _ := strings.Cut(line, " ")
			start := len(text)
			text = decode(text, a)
			cut := len(text)
			text = decode(text, b)
			parts[3*i], parts[3*i+1], parts[3*i+2] = text[start:cut], text[cut:], text[start:]
		}
		v.findAll(ids[:3*len(group)], parts[:])
		for i := range group {
			if left, right, result := ids[3*i], ids[3*i+1], ids[3*i+2]; left != None && right != None && result != None {
				group[i] = merge{pair: pairKey(left, right), result: result}
			}
		}
		list = list[len(group):]
	}
}

func newMergeTable(merges []merge) mergeTable {
	table := make(mergeTable, tableSize(len(merges)))
	for _, m := range merges {
		*table.slot(m.pair) = m
	}
	return table
}

// symbol is a token in a linked list over a piece.
type symbol struct {
	token      int32 // None once merged into its left neighbour
	prev, next int32
}

// merger holds the scratch memory for merging one piece.
type merger struct {
	unmerged []int32 // the piece, a token for each byte or character
	starts   []int32 // where in unmerged each token of the result begins
	symbols  []symbol
	queue    []uint64 // a min-heap of rank<<32 | position
}

// mergeStride is how far merging advances at a time.
const mergeStride = 1024

// run appends the merged piece to dst. It works a stride at a time, so that time and memory are linear.
//
// A run of tokens is the encoding of its text exactly if each neighbouring pair is that of its own. So
// the last few tokens are merged again with the next stride, and if the first of them comes out as it
// was, all before it stand.
func (m *merger) run(dst []int32, table mergeTable, stride int) []int32 {
	m.starts = m.starts[:0]
	for done, base := 0, len(dst); done < len(m.unmerged); {
		done = min(done+stride, len(m.unmerged))
		kept, from := len(m.starts), int32(0)
		for back := 2; ; back *= 2 {
			kept = max(kept-back, 0)
			if len(m.starts) > 0 {
				from = m.starts[kept]
			}
			if m.merge(m.unmerged[from:done], table); kept == 0 || m.symbols[0].token == dst[base+kept] {
				break
			}
		}
		dst, m.starts = dst[:base+kept], m.starts[:kept]
		for at := int32(0); int(at) < len(m.symbols); at = m.symbols[at].next {
			dst, m.starts = append(dst, m.symbols[at].token), append(m.starts, from+at)
		}
	}
	return dst
}

// merge joins tokens, best rank and then leftmost first, and leaves the result in symbols.
func (m *merger) merge(tokens []int32, table mergeTable) {
	m.symbols = m.symbols[:0]
	for at, token := range tokens {
		m.symbols = append(m.symbols, symbol{token, int32(at - 1), int32(at + 1)})
	}
	symbols, end := m.symbols, int32(len(m.symbols))
	pairAt := func(at int32) *merge {
		if at < 0 || symbols[at].token == None || symbols[at].next == end {
			return nil
		}
		if found := table.slot(pairKey(symbols[at].token, symbols[symbols[at].next].token)); found.pair != 0 {
			return found
		}
		return nil
	}
	offer := func(at int32) {
		if found := pairAt(at); found != nil {
			m.push(uint64(found.rank)<<32 | uint64(at))
		}
	}
	for at := range end {
		offer(at)
	}
	for len(m.queue) > 0 {
		best := m.pop()
		at := int32(uint32(best))
		found := pairAt(at)
		if found == nil || found.rank != uint32(best>>32) {
			continue // a neighbour has changed since this was offered
		}
		left := &symbols[at]
		right := &symbols[left.next]
		left.token, left.next, right.token = found.result, right.next, None
		if left.next != end {
			symbols[left.next].prev = at
		}
		offer(left.prev)
		offer(at)
	}
}

func (m *merger) push(key uint64) {
	m.queue = append(m.queue, key)
	q, i := m.queue, len(m.queue)-1
	for ; i > 0 && q[(i-1)/2] > key; i = (i - 1) / 2 {
		q[i] = q[(i-1)/2]
	}
	q[i] = key
}

func (m *merger) pop() uint64 {
	q, last := m.queue, len(m.queue)-1
	best, key := q[0], q[last]
	m.queue = q[:last]
	i := 0
	for child := 1; child < last; child = 2*i + 1 {
		if child+1 < last && q[child+1] < q[child] {
			child++
		}
		if q[child] >= key {
			break
		}
		q[i], i = q[child], child
	}
	q[i] = key
	return best
}
