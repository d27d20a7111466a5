package jinja

import (
	"math"
	"strconv"
	"strings"
)

func (r *render) filter(name string, v value, a args) value {
	switch name {
	case "default", "d":
		return filterDefault(r, v, a)
	case "length", "count":
		return r.length(v)
	case "tojson":
		return filterToJSON(r, v, a)
	case "int":
		return filterInt(r, v, a)
	case "float":
		return filterFloat(r, v, a)
	case "round":
		return filterRound(r, v, a)
	case "abs":
		if r.order(v, 0) < 0 {
			return r.arithmetic("*", v, -1)
		}
		return v
	}
	if out, ok := r.stringFilter(name, v, a); ok {
		return out
	}
	if out, ok := r.sequenceFilter(name, v, a); ok {
		return out
	}
	panic(r.errorf("unsupported filter %q", name))
}

func (r *render) stringFilter(name string, v value, a args) (value, bool) {
	switch name {
	case "string":
		return r.str(v), true
	case "trim":
		return stringMethods["strip"](r, r.str(v), a), true
	case "upper", "lower", "capitalize":
		return stringMethods[name](r, r.str(v), a), true
	case "title":
		t := r.str(v)
		return r.derive(t, titleWords(t.s, func(c rune) bool { return isSpace(c) || strings.ContainsRune("-({[<", c) })), true
	case "replace":
		t, p := r.str(v), a.bind(r, "old", "new", "count")
		t.markup = false
		return replace(r, t, args{values: []value{r.str(p[0]), r.str(p[1]), p[2]}}), true
	case "safe":
		t := r.str(v)
		t.markup = true
		return t, true
	case "escape", "e":
		return r.escapeHTML(r.str(v)), true
	case "format":
		return r.percentFormat(r.str(v), a.positional()), true
	case "indent":
		return filterIndent(r, r.needText(v), a), true
	}
	return nil, false
}

func orDefault(v, fallback value) value {
	if v == omitted {
		return fallback
	}
	return v
}

func filterDefault(r *render, v value, a args) value {
	p := a.bind(r, "default_value", "boolean")
	if is[undefined](v) || truth(p[1]) && !truth(v) {
		return orDefault(p[0], text{})
	}
	return v
}

// parseNumber reads a string as Python's int or float would, and passes numbers through.
func (r *render) parseNumber(v value) (value, bool) {
	switch v := v.(type) {
	case undefined:
		panic(r.wrongType(v, ""))
	case text:
		r.scan(v.s)
		s := strings.TrimFunc(v.s, isSpace)
		if n, err := strconv.Atoi(s); err == nil {
			return n, true
		}
		f, err := strconv.ParseFloat(s, 64)
		return f, err == nil
	}
	_, ok := asFloat(v)
	return v, ok
}

func filterInt(r *render, v value, a args) value {
	fallback := orDefault(a.bind(r, "default")[0], 0)
	if n, ok := r.parseNumber(v); ok {
		return r.truncate(n)
	}
	return fallback
}

func filterFloat(r *render, v value, a args) value {
	fallback := orDefault(a.bind(r, "default")[0], 0.0)
	if n, ok := r.parseNumber(v); ok {
		return r.needFloat(n)
	}
	return fallback
}

func filterRound(r *render, v value, a args) value {
	digits := r.needInt(orDefault(a.bind(r, "precision")[0], 0))
	if digits < 0 || digits > 100 {
		panic(r.errorf("unsupported precision %d", digits))
	}
	f := r.needFloat(v)
	if !is[float64](v) || math.IsInf(f, 0) {
		return v
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(f, 'f', digits, 64), 64)
	return rounded
}

// indentation accepts a string or a number of spaces.
func (r *render) indentation(width value) text {
	if t, ok := width.(text); ok {
		return t
	}
	return r.needText(r.repeat(plain(" "), r.needInt(width)))
}

func filterIndent(r *render, t text, a args) value {
	p := a.bind(r, "width", "first", "blank")
	prefix := r.indentation(orDefault(p[0], 4))
	b := builder{r: r}
	for i, item := range r.splitLines(r.concat(t, plain("\n"))).items {
		line := r.needText(item)
		if i > 0 {
			b.writeString("\n")
		}
		if i == 0 && truth(p[1]) || i > 0 && (line.s != "" || truth(p[2])) {
			b.write(prefix)
		}
		b.write(line)
	}
	out := b.text()
	out.markup = t.markup
	return out
}
