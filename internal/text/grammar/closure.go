package grammar

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// position is how far a rule has come. Each kind of rule gives the fields its own meaning.
type position struct {
	at, count, extra, phase int32
	data                    string
}

// terminal is a rule that consumes bytes itself.
type terminal interface {
	step(c *closure, p position, b byte, up *thread)
}

// composite is a rule that goes on after one of its parts.
type composite interface {
	resume(c *closure, p position, up *thread)
}

// frame is a terminal or a composite in progress, above the rules that wait for it.
type frame struct {
	rule any
	position
	up *thread
}

// thread is an interned frame. Nil stands for the end of the text.
type thread struct {
	frame
	id         uint32
	visited    uint32 // the last closure that reached it
	generation uint32
	weight     int32 // about how many threads it keeps alive
}

const (
	threadBytes = 224 // with its entry in the table
	forkBytes   = 24  // for each thread that a fork lists, with its key
)

// fork stands for several threads that wait for the same value. The readings of an ambiguous text thus
// share their stacks, as in Earley's parser, and their number does not multiply with the nesting.
type fork struct{ ups []*thread }

func (f *fork) resume(c *closure, _ position, _ *thread) {
	for _, up := range f.ups {
		c.resume(up)
	}
}

// entry is a shared rule that a closure has yet to enter, and the threads that wait for it.
type entry struct {
	rule *shared
	ups  []*thread
}

// closure gathers the threads that wait for the next byte.
type closure struct {
	interned   map[frame]*thread
	forks      map[string]*thread
	generation uint32 // counts the times that the tables were emptied
	bytes      int

	stamp   uint32
	waiting []*thread
	canEnd  bool
	entries []entry
	entryOf map[*shared]int
}

func (c *closure) begin() {
	c.stamp++
	c.waiting, c.canEnd = c.waiting[:0], false
}

func (c *closure) thread(rule any, p position, up *thread) *thread {
	f := frame{rule, p, up}
	t := c.interned[f]
	if t == nil {
		t = &thread{frame: f, id: uint32(len(c.interned)) + 1, generation: c.generation, weight: 1}
		if up != nil {
			t.weight += up.weight
		}
		c.interned[f] = t
		c.bytes += threadBytes + len(p.data)
	}
	return t
}

// resume goes on with the rule that waited for one that is now complete.
func (c *closure) resume(t *thread) {
	if t == nil {
		c.canEnd = true
	} else if t.visited != c.stamp {
		t.visited = c.stamp
		t.rule.(composite).resume(c, t.position, t.up)
	}
}

// wait adds a terminal that needs another byte.
func (c *closure) wait(rule terminal, p position, up *thread) {
	if t := c.thread(rule, p, up); t.visited != c.stamp {
		t.visited = c.stamp
		c.waiting = append(c.waiting, t)
	}
}

// postpone enters a shared rule once all the threads that wait for it are known.
func (c *closure) postpone(rule *shared, up *thread) {
	i, known := c.entryOf[rule]
	if !known {
		i, c.entries = len(c.entries), append(c.entries, entry{rule: rule})
		c.entryOf[rule] = i
	}
	c.entries[i].ups = append(c.entries[i].ups, up)
}

func (c *closure) enterPostponed() {
	for i := 0; i < len(c.entries); i++ {
		e := c.entries[i]
		delete(c.entryOf, e.rule)
		e.rule.body.enter(c, c.join(e.ups))
	}
	clear(c.entries)
	c.entries = c.entries[:0]
}

func idOf(t *thread) uint32 {
	if t == nil {
		return 0
	}
	return t.id
}

func appendIDs(key []byte, threads []*thread) []byte {
	for _, t := range threads {
		key = binary.LittleEndian.AppendUint32(key, idOf(t))
	}
	return key
}

// join returns one thread that resumes all of ups, which it takes over.
func (c *closure) join(ups []*thread) *thread {
	slices.SortFunc(ups, func(a, b *thread) int { return cmp.Compare(idOf(a), idOf(b)) })
	ups = slices.Compact(ups)
	if len(ups) == 1 {
		return ups[0]
	}
	key := string(appendIDs(nil, ups))
	t := c.forks[key]
	if t == nil {
		t = c.thread(&fork{ups}, position{}, nil)
		t.weight = weightOf(ups)
		c.forks[key] = t
		c.bytes += forkBytes * len(ups)
	}
	return t
}

// weightOf takes threads side by side to share what lies under them, as they do below a shared rule.
func weightOf(threads []*thread) (weight int32) {
	for _, t := range threads {
		if t != nil {
			weight = max(weight, t.weight)
		}
	}
	return weight + int32(len(threads))
}

// current returns this generation's equal of a thread. copies remembers those already made.
func (c *closure) current(t *thread, copies map[*thread]*thread) *thread {
	if t == nil || t.generation == c.generation {
		return t
	}
	if copies[t] != nil {
		return copies[t]
	}
	if f, ok := t.rule.(*fork); ok {
		ups := make([]*thread, len(f.ups))
		for i, up := range f.ups {
			ups[i] = c.current(up, copies)
		}
		copies[t] = c.join(ups)
	} else {
		copies[t] = c.thread(t.rule, t.position, c.current(t.up, copies))
	}
	return copies[t]
}
