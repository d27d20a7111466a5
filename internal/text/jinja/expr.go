package jinja

import "slices"

type expr interface {
	eval(r *render, s *scope) value
}

func (r *render) eval(e expr, s *scope) value {
	r.enter()
	v := e.eval(r, s)
	r.leave()
	return v
}

type literal struct{ value value }

func (e *literal) eval(*render, *scope) value { return e.value }

type nameExpr struct {
	name    string
	missing value
}

func (e *nameExpr) eval(r *render, s *scope) value {
	if v, ok := r.lookup(s, e.name); ok {
		return v
	}
	return e.missing
}

// blockExpr is the output of statements, as in a set or filter block.
type blockExpr struct{ body []stmt }

func (e *blockExpr) eval(r *render, s *scope) value { return r.capture(e.body, &scope{parent: s}) }

type listExpr struct {
	items []expr
	kind  listKind
}

func (e *listExpr) eval(r *render, s *scope) value {
	l := r.newList(e.kind, len(e.items))
	for _, item := range e.items {
		l.items = append(l.items, r.eval(item, s))
	}
	return l
}

type dictExpr struct{ keys, values []expr }

func (e *dictExpr) eval(r *render, s *scope) value {
	d := &dict{}
	for i, key := range e.keys {
		r.put(d, r.eval(key, s), r.eval(e.values[i], s))
	}
	return d
}

type condExpr struct{ then, test, otherwise expr }

func (e *condExpr) eval(r *render, s *scope) value {
	if truth(r.eval(e.test, s)) {
		return r.eval(e.then, s)
	}
	return r.eval(e.otherwise, s)
}

// logicExpr is "or" when it stops at a true left side, and "and" when at a false one.
type logicExpr struct {
	left, right expr
	stopAt      bool
}

func (e *logicExpr) eval(r *render, s *scope) value {
	if v := r.eval(e.left, s); truth(v) == e.stopAt {
		return v
	}
	return r.eval(e.right, s)
}

type notExpr struct{ operand expr }

func (e *notExpr) eval(r *render, s *scope) value { return !truth(r.eval(e.operand, s)) }

type signExpr struct {
	negate  bool
	operand expr
}

func (e *signExpr) eval(r *render, s *scope) value {
	sign := 1
	if e.negate {
		sign = -1
	}
	return r.arithmetic("*", r.eval(e.operand, s), sign)
}

type binaryExpr struct {
	op          string
	left, right expr
}

func (e *binaryExpr) eval(r *render, s *scope) value {
	return r.binary(e.op, r.eval(e.left, s), r.eval(e.right, s))
}

// compareExpr is a chain such as a < b <= c.
type compareExpr struct {
	first expr
	ops   []string
	rest  []expr
}

func (e *compareExpr) eval(r *render, s *scope) value {
	left := r.eval(e.first, s)
	for i, op := range e.ops {
		right := r.eval(e.rest[i], s)
		if !r.compare(op, left, right) {
			return false
		}
		left = right
	}
	return true
}

type attrExpr struct {
	owner expr
	name  string
}

func (e *attrExpr) eval(r *render, s *scope) value { return r.attr(r.eval(e.owner, s), e.name) }

type indexExpr struct{ owner, index expr }

func (e *indexExpr) eval(r *render, s *scope) value {
	return r.index(r.eval(e.owner, s), r.eval(e.index, s))
}

type sliceExpr struct{ owner, start, stop, step expr }

func (e *sliceExpr) eval(r *render, s *scope) value {
	return r.slice(r.eval(e.owner, s), r.eval(e.start, s), r.eval(e.stop, s), r.eval(e.step, s))
}

type callExpr struct {
	callee expr
	args   argList
}

func (e *callExpr) eval(r *render, s *scope) value {
	callee := r.eval(e.callee, s)
	f, ok := callee.(function)
	if !ok {
		panic(r.wrongType(callee, "something to call"))
	}
	return f(r, e.args.eval(r, s))
}

// filterExpr looks its filter up when it runs: real templates name unknown ones in branches never taken.
type filterExpr struct {
	operand expr
	name    string
	args    argList
}

func (e *filterExpr) eval(r *render, s *scope) value {
	return r.filter(e.name, r.eval(e.operand, s), e.args.eval(r, s))
}

type testExpr struct {
	operand expr
	name    string
	args    argList
}

func (e *testExpr) eval(r *render, s *scope) value {
	return r.test(e.name, r.eval(e.operand, s), e.args.eval(r, s))
}

// argList is a call's arguments in the source. The names belong to the last values.
type argList struct {
	values []expr
	names  []string
}

func (l *argList) eval(r *render, s *scope) args {
	a := args{make([]value, len(l.values)), l.names}
	for i, e := range l.values {
		a.values[i] = r.eval(e, s)
	}
	return a
}

// args is an evaluated argList.
type args struct {
	values []value
	names  []string
}

// omitted is what bind gives a parameter that has no argument.
var omitted value = undefined{"a required argument"}

// given reports whether an optional argument is neither omitted nor None.
func given(v value) bool { return v != nil && v != omitted }

func (a args) positional() []value { return a.values[:len(a.values)-len(a.names)] }

// shift removes the first positional argument.
func (a args) shift(r *render) (value, args) {
	if len(a.positional()) == 0 {
		panic(r.wrongType(omitted, ""))
	}
	return a.values[0], args{a.values[1:], a.names}
}

// bind returns one value for each parameter.
func (a args) bind(r *render, params ...string) []value {
	positional := a.positional()
	if len(positional) > len(params) {
		panic(r.errorf("expected at most %d arguments, found %d", len(params), len(positional)))
	}
	r.step(len(params) * (1 + len(a.names)))
	bound := make([]value, len(params))
	for i := copy(bound, positional); i < len(bound); i++ {
		bound[i] = omitted
	}
	for i, name := range a.names {
		at := slices.Index(params, name)
		if at < len(positional) {
			panic(r.errorf("unsupported or repeated argument %q", name))
		}
		bound[at] = a.values[len(positional)+i]
	}
	return bound
}
