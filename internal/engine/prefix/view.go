package prefix

import (
	"fmt"
	"time"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/engine/state"
)

// Span is a run of cached tokens that continues its parent. It holds no token and no salt.
type Span struct {
	Parent     int   // index of an earlier span, or -1
	Start, End int   // positions
	Bytes      int64 // in memory
	Snapshots  []int // positions of those in memory
	Resident   int   // tokens whose pages are in memory
	OnDisk     int   // tokens whose pages are on disk
	Active     bool  // a running request uses it
	LastUsed   time.Time
}

// Spans describes what has state, parents first.
func (t *Tree) Spans() []Span {
	var nodes []*node
	t.walk(func(n *node) { nodes = append(nodes, n) })
	live, branches := map[*node]bool{}, map[*node]int{}
	for i := len(nodes) - 1; i >= 0; i-- {
		if n := nodes[i]; branches[n] > 0 || n.hasState() {
			live[n] = true
			branches[n.parent]++
		}
	}
	var spans []Span
	index := map[*node]int{}
	for _, n := range nodes {
		if !live[n] {
			continue
		}
		i, continues := index[n.parent]
		if !continues {
			i = -1
		}
		if !continues || branches[n.parent] > 1 {
			spans, i = append(spans, Span{Parent: i, Start: n.start}), len(spans)
		}
		index[n] = i
		t.extend(&spans[i], n)
	}
	return spans
}

func (t *Tree) extend(s *Span, n *node) {
	s.End = n.end()
	s.Resident += n.page.held
	s.OnDisk += n.page.stored
	s.Active = s.Active || t.inUse(n.page)
	if n.usedAt.After(s.LastUsed) {
		s.LastUsed = n.usedAt
	}
	held := state.Amount{backend.Page: min(n.page.held, 1)}
	for _, snapshot := range n.snapshots {
		if snapshot.held > 0 {
			s.Snapshots = append(s.Snapshots, snapshot.position())
			held[backend.Slot]++
		}
	}
	s.Bytes += t.pool.Size(held)
}

// Audit checks the tree's invariants and returns the references that its items hold. Those of Write
// jobs are not among them.
func (t *Tree) Audit() (held []backend.Ref, err error) {
	pages, files := 0, 0
	check := func(n *node, it *item) {
		if it.node != n || it.removed || it.available() > len(n.tokens) {
			err = fmt.Errorf("a %v at %d does not belong to its node", it.kind, n.start)
		}
		if it.stored > 0 {
			files++
		}
		if it.held > 0 {
			held = append(held, backend.Ref{Kind: it.kind, N: it.n})
		}
	}
	t.walk(func(n *node) {
		if n.start != n.parent.end() || n.start%pageTokens != 0 {
			err = fmt.Errorf("the node at %d does not continue a full page", n.start)
		}
		check(n, n.page)
		pages += min(n.page.held, 1)
		for i, s := range n.snapshots {
			check(n, s)
			if i > 0 && s.offset <= n.snapshots[i-1].offset {
				err = fmt.Errorf("the snapshots at %d are out of order", n.start)
			}
		}
	})
	if pages != len(t.byPage) || files != len(t.byFile) {
		err = fmt.Errorf("%d pages and %d files are in the tree, but %d and %d in its indexes", pages, files, len(t.byPage), len(t.byFile))
	}
	return held, err
}
