package grammar

import "encoding/binary"

const (
	// maxThreads and maxClosureSteps bound the work for one byte. Readings of
	// an ambiguous text beyond them are dropped, which only narrows the grammar.
	maxThreads      = 2048
	maxClosureSteps = 1 << 15
)

// position is how far a rule has come. Each kind of rule gives the fields its own meaning.
type position struct{ at, count, extra, phase int32 }

// terminal is a rule that consumes bytes itself.
type terminal interface {
	step(c *closure, p position, b byte, up *thread)
}

// composite is a rule that goes on after one of its parts.
type composite interface {
	resume(c *closure, p position, up *thread)
}

// frame is a rule in progress, above the rules that wait for it.
type frame struct {
	rule Rule
	position
	up *thread
}

// thread is an interned frame: one reading of the text so far.
type thread struct {
	frame
	id      uint32
	visited uint32 // the last closure that reached it
}

// state is every reading of the text so far. Each has a terminal on top.
type state struct {
	id      int32
	threads []*thread
	canEnd  bool
	free    bool // some thread is in free text

	mask      []uint64
	hasMask   bool
	plainMask []uint64
}

// The ids that are no state.
const (
	unknown int32 = iota // a transition that is not yet computed
	dead
)

// automaton is a deterministic automaton over bytes, built as it is walked.
type automaton struct {
	closure
	states []*state
	byKey  map[string]*state
	next   []int32 // 256 transitions for each state
	key    []byte
	// maskBytes is the size of the masks that the states hold.
	maskBytes int
}

func newAutomaton() *automaton {
	return &automaton{
		closure: closure{interned: map[frame]*thread{}},
		states:  make([]*state, dead+1),
		byKey:   map[string]*state{},
		next:    make([]int32, (dead+1)*256, 64*256),
	}
}

// size estimates the memory in use, in bytes.
func (a *automaton) size() int {
	return a.maskBytes + 4*cap(a.next) + 160*len(a.interned) + 12*a.held
}

// closure gathers the threads that wait for the next byte.
type closure struct {
	interned map[frame]*thread
	held     int // threads in all states together
	stamp    uint32
	steps    int
	waiting  []*thread
	canEnd   bool
}

func (c *closure) begin() {
	c.stamp++
	c.steps, c.waiting, c.canEnd = 0, c.waiting[:0], false
}

func (c *closure) thread(r Rule, p position, up *thread) *thread {
	f := frame{r, p, up}
	t := c.interned[f]
	if t == nil {
		t = &thread{frame: f, id: uint32(len(c.interned))}
		c.interned[f] = t
	}
	return t
}

func (c *closure) enter(r Rule, up *thread) {
	if c.steps++; c.steps <= maxClosureSteps {
		r.enter(c, up)
	}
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
func (c *closure) wait(r Rule, p position, up *thread) {
	if len(c.waiting) == maxThreads {
		return
	}
	if t := c.thread(r, p, up); t.visited != c.stamp {
		t.visited = c.stamp
		c.waiting = append(c.waiting, t)
	}
}

// finish returns the id of the state that the closure has gathered.
func (a *automaton) finish() int32 {
	if len(a.waiting) == 0 && !a.canEnd {
		return dead
	}
	a.key = a.key[:0]
	for _, t := range a.waiting {
		a.key = binary.LittleEndian.AppendUint32(a.key, t.id)
	}
	if a.canEnd {
		a.key = append(a.key, 0)
	}
	if s := a.byKey[string(a.key)]; s != nil {
		return s.id
	}
	s := &state{id: int32(len(a.states)), threads: append([]*thread(nil), a.waiting...), canEnd: a.canEnd}
	for _, t := range s.threads {
		_, free := t.rule.(*freeText)
		s.free = s.free || free
	}
	a.byKey[string(a.key)] = s
	a.states = append(a.states, s)
	if len(a.next) == cap(a.next) {
		a.next = append(make([]int32, 0, 2*len(a.next)), a.next...)
	}
	a.next = a.next[:len(a.next)+256]
	a.held += len(s.threads)
	return s.id
}

func (a *automaton) start(r Rule) int32 {
	a.begin()
	a.enter(r, nil)
	return a.finish()
}

// step returns the state after one more byte.
func (a *automaton) step(from int32, b byte) int32 {
	edge := int(from)<<8 | int(b)
	if to := a.next[edge]; to != unknown {
		return to
	}
	a.begin()
	for _, t := range a.states[from].threads {
		t.rule.(terminal).step(&a.closure, t.position, b, t.up)
	}
	to := a.finish()
	a.next[edge] = to
	return to
}

// adopt returns this automaton's equal of a state, which may be an earlier one's.
func (a *automaton) adopt(s *state) *state {
	if int(s.id) < len(a.states) && a.states[s.id] == s {
		return s
	}
	copies := map[*thread]*thread{}
	var adopted func(t *thread) *thread
	adopted = func(t *thread) *thread {
		if t != nil && copies[t] == nil {
			copies[t] = a.thread(t.rule, t.position, adopted(t.up))
		}
		return copies[t]
	}
	a.begin()
	for _, t := range s.threads {
		a.wait(t.rule, t.position, adopted(t.up))
	}
	a.canEnd = s.canEnd
	id := a.finish()
	return a.states[id]
}
