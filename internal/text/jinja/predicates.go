package jinja

// comparisonTests maps the names of the tests that compare to their operators.
var comparisonTests = map[string]string{
	"==": "==", "eq": "==", "equalto": "==", "!=": "!=", "ne": "!=", "in": "in",
	"<": "<", "lt": "<", "lessthan": "<", "<=": "<=", "le": "<=",
	">": ">", "gt": ">", "greaterthan": ">", ">=": ">=", "ge": ">=",
}

var typeTests = map[string]func(value) bool{
	"defined":   func(v value) bool { return !is[undefined](v) },
	"undefined": is[undefined],
	"none":      func(v value) bool { return v == nil },
	"true":      func(v value) bool { return v == true },
	"false":     func(v value) bool { return v == false },
	"boolean":   is[bool],
	"integer":   func(v value) bool { return is[int](v) || is[bigInt](v) },
	"float":     is[float64],
	"number":    func(v value) bool { _, ok := asFloat(v); return ok },
	"string":    is[text],
	"mapping":   is[*dict],
	"callable":  func(v value) bool { return is[function](v) || is[undefined](v) },
	"iterable":  isIterable,
	"sequence": func(v value) bool {
		l, ok := v.(*list)
		return isIterable(v) && (!ok || l.kind != kindGenerator)
	},
}

func isIterable(v value) bool {
	return is[text](v) || is[*list](v) || is[*dict](v) || is[undefined](v)
}

// test is "v is name(a)".
func (r *render) test(name string, v value, a args) bool {
	if test, ok := typeTests[name]; ok {
		a.bind(r)
		return test(v)
	}
	other := a.bind(r, "other")[0]
	if op, ok := comparisonTests[name]; ok {
		return r.compare(op, v, other)
	}
	switch name {
	case "even", "odd":
		return truth(r.arithmetic("%", v, 2)) == (name == "odd")
	case "divisibleby":
		return !truth(r.arithmetic("%", v, other))
	case "sameas":
		if is[*list](v) || is[*dict](v) {
			return v == other
		}
		return typeName(v) == typeName(other) && r.equal(v, other)
	}
	panic(r.errorf("unsupported test %q", name))
}
