package jinja

// scope holds the variables of the template, of one pass through a loop, or of one macro call.
type scope struct {
	parent *scope
	vars   []binding
}

type binding struct {
	name  string
	value value
}

func (s *scope) set(name string, v value) {
	for i := range s.vars {
		if s.vars[i].name == name {
			s.vars[i].value = v
			return
		}
	}
	s.vars = append(s.vars, binding{name, v})
}

func (r *render) lookup(s *scope, name string) (value, bool) {
	for ; s != nil; s = s.parent {
		r.step(len(s.vars) / 16)
		for i := range s.vars {
			if s.vars[i].name == name {
				return s.vars[i].value, true
			}
		}
	}
	f, ok := globals[name]
	return f, ok
}

// flow is how a statement ended. As a statement itself, it is break or continue.
type flow uint8

const (
	flowNext flow = iota
	flowBreak
	flowContinue
)

func (f flow) exec(*render, *scope, *builder) flow { return f }

type action interface {
	exec(r *render, s *scope, out *builder) flow
}

type stmt struct {
	line int
	action
}

func (r *render) run(body []stmt, s *scope, out *builder) flow {
	r.enter()
	defer r.leave()
	for _, st := range body {
		r.line = st.line
		if f := st.exec(r, s, out); f != flowNext {
			return f
		}
	}
	return flowNext
}

func (r *render) capture(body []stmt, s *scope) text {
	out := builder{r: r}
	line := r.line
	r.run(body, s, &out)
	r.line = line
	return out.text()
}

type printStmt struct{ value expr }

func (p *printStmt) exec(r *render, s *scope, out *builder) flow {
	out.write(r.str(r.eval(p.value, s)))
	return flowNext
}

type branch struct {
	line int
	test expr
	body []stmt
}

type ifStmt struct {
	branches  []branch
	otherwise []stmt
}

func (i *ifStmt) exec(r *render, s *scope, out *builder) flow {
	for _, b := range i.branches {
		r.line = b.line
		if truth(r.eval(b.test, s)) {
			return r.run(b.body, s, out)
		}
	}
	return r.run(i.otherwise, s, out)
}

// target is the left side of an assignment: a name, a namespace's attribute, or several targets.
type target struct {
	name, attr string
	parts      []target
}

func (r *render) assign(t target, v value, s *scope) {
	r.step(1 + len(s.vars)/16)
	switch {
	case t.parts != nil:
		for i, item := range r.unpack(v, len(t.parts)) {
			r.assign(t.parts[i], item, s)
		}
	case t.attr != "":
		owner, _ := r.lookup(s, t.name)
		ns, ok := owner.(*namespace)
		if !ok {
			panic(r.errorf("cannot set an attribute of %q, which is not a namespace", t.name))
		}
		r.put(&ns.dict, plain(t.attr), v)
	default:
		s.set(t.name, v)
	}
}

func (r *render) unpack(v value, count int) []value {
	items := r.elements(v)
	if len(items) != count {
		panic(r.errorf("expected %d values to unpack, found %d", count, len(items)))
	}
	return items
}

type setStmt struct {
	target target
	value  expr
}

func (a *setStmt) exec(r *render, s *scope, _ *builder) flow {
	r.assign(a.target, r.eval(a.value, s), s)
	return flowNext
}

type macroStmt struct {
	name     string
	params   []string
	defaults []expr // nil for a parameter with none
	body     []stmt
}

func (m *macroStmt) exec(r *render, s *scope, _ *builder) flow {
	r.alloc(len(s.vars)+1, itemSize) // the macro keeps its scope alive
	s.set(m.name, function(func(r *render, a args) value {
		local := &scope{parent: s, vars: make([]binding, 0, len(m.params))}
		for i, v := range a.bind(r, m.params...) {
			switch {
			case v != omitted:
			case m.defaults[i] != nil:
				v = r.eval(m.defaults[i], local)
			default:
				v = undefined{m.params[i]}
			}
			local.vars = append(local.vars, binding{m.params[i], v})
		}
		return r.capture(m.body, local)
	}))
	return flowNext
}
