package grammar

import (
	"errors"
	"slices"
	"sort"
	"strings"
	"unicode"
	"unicode/utf8"
)

// stateWork is what a state costs besides its edges.
const stateWork = 16

var errTooComplex = errors.New("it is too complex")

// budget is the work that compiling one schema may still do.
type budget struct{ left int }

// spend reports whether the work is affordable.
func (b *budget) spend(work int) bool {
	b.left -= work
	return b.left >= 0
}

// dfa is a deterministic automaton over characters, which starts in state 0.
// Each edge leads to noState or to a state from which a match can be reached.
type dfa struct {
	edges  [][]edge // for each state, sorted and covering every character
	accept []bool
}

// edge takes the characters after those of the edge before it, up to last.
type edge struct {
	last rune
	to   int32
}

const noState = -1

// anyText matches every text.
var anyText = &dfa{edges: [][]edge{{{unicode.MaxRune, 0}}}, accept: []bool{true}}

// edgesFrom returns a state's edges, from the one that takes r on.
func (d *dfa) edgesFrom(state int32, r rune) []edge {
	edges := d.edges[state]
	return edges[sort.Search(len(edges), func(i int) bool { return edges[i].last >= r }):]
}

func (d *dfa) next(state int32, r rune) int32 { return d.edgesFrom(state, r)[0].to }

func (d *dfa) matches(text string) bool {
	state := int32(0)
	for _, r := range text {
		state = d.next(state, r)
		if state == noState {
			return false
		}
	}
	return d.accept[state]
}

func (d *dfa) bytes() (bytes int) {
	for _, edges := range d.edges {
		bytes += 32 + 8*cap(edges)
	}
	return bytes
}

func (d *dfa) isEmpty() bool { return !slices.Contains(d.accept, true) }

// explore builds the automaton of the states that start leads to. visit reports
// whether a state accepts, and names its edges in ascending order.
func explore[S comparable](work *budget, start S, visit func(s S, link func(first, last rune, to S)) bool) (*dfa, error) {
	d, found, ids := &dfa{}, []S{start}, map[S]int32{start: 0}
	var edges []edge
	covered := rune(0)
	extend := func(last rune, to int32) {
		// No text holds a surrogate.
		if covered >= 0xD800 && last <= 0xDFFF {
			to = noState
		}
		if n := len(edges); n > 0 && edges[n-1].to == to {
			edges[n-1].last = last
		} else {
			edges = append(edges, edge{last, to})
		}
		covered = last + 1
	}
	link := func(first, last rune, to S) {
		id, ok := ids[to]
		if !ok {
			id = int32(len(found))
			ids[to], found = id, append(found, to)
		}
		if first > covered {
			extend(first-1, noState)
		}
		extend(last, id)
		work.spend(4)
	}
	for i := 0; i < len(found); i++ {
		edges, covered = nil, 0
		d.accept = append(d.accept, visit(found[i], link))
		if covered <= unicode.MaxRune {
			extend(unicode.MaxRune, noState)
		}
		d.edges = append(d.edges, edges)
		if !work.spend(stateWork) {
			return nil, errTooComplex
		}
	}
	distance := d.distances()
	for _, edges := range d.edges {
		for i, e := range edges {
			if e.to != noState && distance[e.to] == infinite {
				edges[i].to = noState
			}
		}
	}
	return d, nil
}

// spread gives each state its number of steps to the nearest goal, along the
// edges that follow accepts.
func (d *dfa) spread(goal []bool, follow func(first, last rune) bool) []int32 {
	sources := make([][]int32, len(d.edges))
	distance := slices.Repeat([]int32{infinite}, len(d.edges))
	var queue []int32
	for state, edges := range d.edges {
		first := rune(0)
		for _, e := range edges {
			if e.to != noState && follow(first, e.last) {
				sources[e.to] = append(sources[e.to], int32(state))
			}
			first = e.last + 1
		}
		if goal[state] {
			distance[state], queue = 0, append(queue, int32(state))
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		for _, source := range sources[queue[0]] {
			if distance[source] == infinite {
				distance[source], queue = distance[queue[0]]+1, append(queue, source)
			}
		}
	}
	return distance
}

// distances returns each state's number of characters to the nearest match.
func (d *dfa) distances() []int32 {
	return d.spread(d.accept, func(_, _ rune) bool { return true })
}

// restrict returns the texts of d that other matches, or those that it does not.
func (d *dfa) restrict(work *budget, other *dfa, matching bool) (*dfa, error) {
	if matching && d == anyText {
		return other, nil
	}
	return explore(work, [2]int32{}, func(s [2]int32, link func(first, last rune, to [2]int32)) bool {
		ours, theirs := d.edges[s[0]], []edge{{unicode.MaxRune, noState}}
		if s[1] != noState {
			theirs = other.edges[s[1]]
		}
		for first := rune(0); len(ours) > 0; {
			a, b := ours[0], theirs[0]
			last := min(a.last, b.last)
			if a.to != noState && (b.to != noState || !matching) {
				link(first, last, [2]int32{a.to, b.to})
			}
			if a.last == last {
				ours = ours[1:]
			}
			if b.last == last {
				theirs = theirs[1:]
			}
			first = last + 1
		}
		return d.accept[s[0]] && (s[1] != noState && other.accept[s[1]]) == matching
	})
}

// wordsDFA matches exactly the words.
func wordsDFA(work *budget, words []string) (*dfa, error) {
	words = slices.Sorted(slices.Values(words))
	return explore(work, "", func(prefix string, link func(first, last rune, to string)) bool {
		at, isWord := slices.BinarySearch(words, prefix)
		previous := rune(-1)
		for ; at < len(words) && strings.HasPrefix(words[at], prefix); at++ {
			if r, n := utf8.DecodeRuneInString(words[at][len(prefix):]); n > 0 && r > previous {
				link(r, r, words[at][:len(prefix)+n])
				previous = r
			}
		}
		return isWord
	})
}

// beforeDFA matches the texts after which marker occurs for the first time.
func beforeDFA(work *budget, marker string) (*dfa, error) {
	alphabet := slices.Compact(slices.Sorted(slices.Values([]rune(marker))))
	return explore(work, 0, func(seen int, link func(first, last rune, to int)) bool {
		first := rune(0)
		for _, r := range alphabet {
			if first < r {
				link(first, r-1, 0)
			}
			if to := overlap(marker[:seen]+string(r), marker); to < len(marker) {
				link(r, r, to)
			}
			first = r + 1
		}
		link(first, unicode.MaxRune, 0)
		return strings.Index(marker[:seen]+marker, marker) == seen
	})
}

// asciiRule matches the texts of a built-in automaton whose characters are all ASCII.
type asciiRule struct{ pattern func() *dfa }

func (r *asciiRule) enter(c *closure, up *thread) { r.arrive(c, 0, up) }

func (r *asciiRule) arrive(c *closure, state int32, up *thread) {
	c.wait(r, position{at: state}, up)
	if r.pattern().accept[state] {
		c.resume(up)
	}
}

func (r *asciiRule) step(c *closure, p position, b byte, up *thread) {
	if to := r.pattern().next(p.at, rune(b)); to != noState {
		r.arrive(c, to, up)
	}
}
