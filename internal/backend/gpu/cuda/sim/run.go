package sim

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
)

const (
	lanes    = 32
	allLanes = math.MaxUint32
)

// fault is what a kernel did wrong. It ends the launch through a panic.
type fault string

func fail(format string, args ...any) { panic(fault(fmt.Sprintf(format, args...))) }

type launch struct {
	*module
	grid                 [3]int
	threads, sharedBytes int
	arguments            []uint64
}

// warp runs its threads in step. Where they part at a branch, those furthest behind go first, so they meet again.
type warp struct {
	predicates []uint32
	words      [][lanes]uint32
	longs      [][lanes]uint64
	first      int16 // thread

	global *memory
	shared *shared
	path
	parted  []path    // by falling place
	batches [][]*word // the copies that have not been awaited, the open batch last
}

// path is some threads and the instruction that they are at.
type path struct {
	place  int
	active uint32
}

func (m *module) newWarp(number int) *warp {
	w := &warp{
		predicates: make([]uint32, len(m.files[predicates].numbers)), words: make([][lanes]uint32, len(m.files[words].numbers)),
		longs: make([][lanes]uint64, len(m.files[longs].numbers)), first: int16(number * lanes),
	}
	for n, value := range m.files[words].constants {
		broadcast(&w.words[n], uint32(value))
	}
	for n, value := range m.files[longs].constants {
		broadcast(&w.longs[n], value)
	}
	if n, ok := m.files[words].numbers["%tid.x"]; ok {
		for lane := range lanes {
			w.words[n][lane] = uint32(number*lanes + lane)
		}
	}
	return w
}

func broadcast[T any](register *[lanes]T, value T) {
	for lane := range register {
		register[lane] = value
	}
}

// setAxes gives a value to each of the three special registers with a prefix.
func (l *launch) setAxes(warps []*warp, names [3]string, values [3]int) {
	for axis, name := range names {
		n, used := l.files[words].numbers[name]
		for i := 0; used && i < len(warps); i++ {
			broadcast(&warps[i].words[n], uint32(values[axis]))
		}
	}
}

func (l *launch) run(global *memory) (err error) {
	for len(l.warps) < l.threads/lanes {
		l.warps = append(l.warps, l.newWarp(len(l.warps)))
	}
	warps, memory := slices.Clone(l.warps[:l.threads/lanes]), &shared{words: make([]word, l.sharedBytes/4)}
	global.writes.reset()
	for _, w := range warps {
		w.global, w.shared = global, memory
		for i, p := range l.params {
			if p.long {
				broadcast(&w.longs[p.register], l.arguments[i])
			} else {
				broadcast(&w.words[p.register], uint32(l.arguments[i]))
			}
		}
	}
	l.setAxes(warps, [3]string{"%nctaid.x", "%nctaid.y", "%nctaid.z"}, l.grid)

	var group [3]int
	var running *warp
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case fault:
			err = fmt.Errorf("group %v of %v, at %q (instruction %d): %s", group, l.grid, l.code[running.place].text, running.place, cause)
		default:
			panic(cause)
		}
	}()
	random := rand.New(rand.NewPCG(uint64(len(l.code)), uint64(l.grid[0])))
	for _, n := range random.Perm(l.grid[0] * l.grid[1] * l.grid[2]) {
		group = [3]int{n % l.grid[0], n / l.grid[0] % l.grid[1], n / l.grid[0] / l.grid[1]}
		l.setAxes(warps, [3]string{"%ctaid.x", "%ctaid.y", "%ctaid.z"}, group)
		memory.start = memory.now + 1
		for _, w := range warps {
			w.path, w.parted, w.batches = path{0, allLanes}, w.parted[:0], append(w.batches[:0], nil)
		}
		for ended := false; !ended; {
			memory.now++
			random.Shuffle(len(warps), func(i, j int) { warps[i], warps[j] = warps[j], warps[i] })
			for i, w := range warps {
				running = w
				ended = w.run(l.code)
				if i > 0 && (ended != (warps[0].active == 0) || !ended && w.place != warps[0].place) {
					fail("the group's warps do not meet at one barrier")
				}
			}
			for i := 0; !ended && i < len(warps); i++ {
				warps[i].place++
			}
		}
		for _, w := range warps {
			w.awaitCopies(0)
		}
	}
	return nil
}

// run stops at a barrier, or when all the threads have ended.
func (w *warp) run(code []instruction) (ended bool) {
	for {
		if n := len(w.parted) - 1; n >= 0 && w.parted[n].place == w.place {
			w.active, w.parted = w.active|w.parted[n].active, w.parted[:n]
		}
		in := &code[w.place]
		if in.run != nil {
			in.run(w, in)
			w.place++
			continue
		}
		switch in.opcode {
		case "bar.sync":
			w.requireAll()
			return false
		case "bra":
			taken := w.active
			if in.unless >= 0 {
				taken &^= w.predicates[in.unless]
			}
			w.park(path{in.target, taken})
			w.park(path{w.place + 1, w.active &^ taken})
		}
		n := len(w.parted) - 1
		if n < 0 {
			w.active = 0
			return true
		}
		w.path, w.parted = w.parted[n], w.parted[:n]
	}
}

func (w *warp) park(p path) {
	if p.active == 0 {
		return
	}
	i := len(w.parted)
	for i > 0 && w.parted[i-1].place < p.place {
		i--
	}
	if i > 0 && w.parted[i-1].place == p.place {
		w.parted[i-1].active |= p.active
	} else {
		w.parted = slices.Insert(w.parted, i, p)
	}
}

func (w *warp) requireAll() {
	if w.active != allLanes {
		fail("only the lanes %#08x of a warp take part", w.active)
	}
}

// awaitCopies completes all but the latest few batches.
func (w *warp) awaitCopies(latest int) {
	for len(w.batches) > latest {
		for _, filled := range w.batches[0] {
			filled.written = w.shared.now
		}
		w.batches = w.batches[1:]
	}
}
