package jinja

type forStmt struct {
	target          target
	items, filter   expr
	body, otherwise []stmt
}

func (f *forStmt) exec(r *render, s *scope, out *builder) flow {
	l := &loop{items: r.elements(r.eval(f.items, s))}
	if f.filter != nil {
		l.waiting, l.items = l.items, nil
		l.filter = func(item value) bool {
			local := &scope{parent: s}
			r.assign(f.target, item, local)
			r.alloc(1, itemSize)
			return truth(r.eval(f.filter, local))
		}
	}
	if !l.has(0) {
		return r.run(f.otherwise, &scope{parent: s}, out)
	}
	local := &scope{parent: s}
	for ; l.has(l.index); l.index++ {
		local.vars = append(local.vars[:0], binding{"loop", l})
		r.assign(f.target, l.items[l.index], local)
		if r.run(f.body, local, out) == flowBreak {
			break
		}
	}
	return flowNext
}

// loop is the loop variable. Its filter runs as late as Jinja's does, because templates stop loops
// with a filter on a namespace that the body changes.
type loop struct {
	items   []value
	index   int
	waiting []value // not yet filtered
	filter  func(value) bool
}

func (l *loop) has(index int) bool {
	for index >= len(l.items) && len(l.waiting) > 0 {
		item := l.waiting[0]
		l.waiting = l.waiting[1:]
		if l.filter(item) {
			l.items = append(l.items, item)
		}
	}
	return index >= 0 && index < len(l.items)
}

func (l *loop) length() int {
	l.has(len(l.items) + len(l.waiting))
	return len(l.items)
}

func (l *loop) attr(r *render, name string) value {
	switch name {
	case "index0":
		return l.index
	case "index":
		return l.index + 1
	case "first":
		return l.index == 0
	case "last":
		return !l.has(l.index + 1)
	case "length":
		return l.length()
	case "revindex":
		return l.length() - l.index
	case "revindex0":
		return l.length() - l.index - 1
	case "previtem":
		return l.item(l.index-1, name)
	case "nextitem":
		return l.item(l.index+1, name)
	case "cycle":
		return function(l.cycle)
	case "changed", "depth", "depth0":
		panic(r.errorf("unsupported loop.%s", name))
	}
	return undefined{name}
}

func (l *loop) item(index int, name string) value {
	if !l.has(index) {
		return undefined{name}
	}
	return l.items[index]
}

func (l *loop) cycle(r *render, a args) value {
	if len(a.values) == 0 {
		panic(r.errorf("loop.cycle needs arguments"))
	}
	return a.values[l.index%len(a.values)]
}
