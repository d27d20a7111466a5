package jinja

import (
	"slices"
	"strconv"
	"strings"
)

func (r *render) sequenceFilter(name string, v value, a args) (value, bool) {
	switch name {
	case "list":
		return &list{items: r.elements(v)}, true
	case "first":
		return r.index(&list{items: r.elements(v)}, 0), true
	case "last":
		return r.index(&list{items: r.elements(v)}, -1), true
	case "reverse":
		if !is[text](v) {
			v = &list{r.elements(v), kindGenerator}
		}
		return r.slice(v, nil, nil, -1), true
	case "items":
		if is[undefined](v) {
			v = &dict{}
		}
		return r.pairs(r.needDict(v), kindGenerator), true
	case "join":
		p := a.bind(r, "d", "attribute")
		return r.join(r.pluck(r.elements(v), p[1]), r.str(p[0])), true
	case "map":
		return filterMap(r, v, a), true
	case "select", "reject", "selectattr", "rejectattr":
		return filterSelect(r, name, v, a), true
	case "sort":
		p := a.bind(r, "reverse", "case_sensitive", "attribute")
		return r.sorted(r.elements(v), p[2], p[1], p[0]), true
	case "dictsort":
		p := a.bind(r, "case_sensitive", "by", "reverse")
		byValue := r.equal(p[1], plain("value"))
		return r.sorted(r.pairs(r.needDict(v), kindList).items, byValue, p[0], p[2]), true
	case "min", "max":
		p := a.bind(r, "case_sensitive", "attribute")
		return r.index(r.sorted(r.elements(v), p[1], p[0], name == "max"), 0), true
	case "unique":
		return filterUnique(r, v, a), true
	case "sum":
		p := a.bind(r, "attribute", "start")
		sum := orDefault(p[1], 0)
		for _, item := range r.pluck(r.elements(v), p[0]) {
			sum = r.add(sum, item)
		}
		return sum, true
	}
	return nil, false
}

// follow looks up a path such as "function.name" or "calls.0" in item.
func (r *render) follow(item, path value) value {
	t, ok := path.(text)
	if !ok {
		return r.index(item, path)
	}
	r.step(len(t.s))
	for part := range strings.SplitSeq(t.s, ".") {
		if n, err := strconv.Atoi(part); err == nil {
			item = r.index(item, n)
		} else {
			item = r.index(item, plain(part))
		}
	}
	return item
}

// pluck returns a new slice of what path leads to in each item, or of the items if there is no path.
func (r *render) pluck(items []value, path value) []value {
	out := r.listOf(kindList, items...).items
	if given(path) {
		for i, item := range out {
			out[i] = r.follow(item, path)
		}
	}
	return out
}

func (r *render) sortKeys(items []value, path, caseSensitive value) []value {
	keys := r.pluck(items, path)
	for i, key := range keys {
		if t, ok := key.(text); ok && !truth(caseSensitive) {
			keys[i] = r.derive(t, strings.ToLower(t.s))
		}
	}
	return keys
}

func (r *render) sorted(items []value, path, caseSensitive, reverse value) *list {
	entries := make([]entry, len(items))
	for i, key := range r.sortKeys(items, path, caseSensitive) {
		entries[i] = entry{key, items[i]}
	}
	slices.SortStableFunc(entries, func(x, y entry) int {
		if truth(reverse) {
			x, y = y, x
		}
		return r.order(x.key, y.key)
	})
	out := r.newList(kindList, len(entries))
	for _, e := range entries {
		out.items = append(out.items, e.value)
	}
	return out
}

func filterUnique(r *render, v value, a args) value {
	p := a.bind(r, "case_sensitive", "attribute")
	items, seen, out := r.elements(v), &list{}, &list{kind: kindGenerator}
	for i, key := range r.sortKeys(items, p[1], p[0]) {
		if !r.contains(seen, key) {
			r.push(seen, key)
			r.push(out, items[i])
		}
	}
	return out
}

// truthyElements is empty for any false value: Jinja's map and select accept None.
func (r *render) truthyElements(v value) []value {
	if !truth(v) {
		return nil
	}
	return r.elements(v)
}

func filterMap(r *render, v value, a args) value {
	r.enter()
	defer r.leave()
	out := r.listOf(kindGenerator, r.truthyElements(v)...)
	if len(a.positional()) > 0 {
		name, rest := a.shift(r)
		for i, item := range out.items {
			out.items[i] = r.filter(r.needText(name).s, item, rest)
		}
		return out
	}
	p := a.bind(r, "attribute", "default")
	for i, item := range out.items {
		out.items[i] = r.follow(item, p[0])
		if is[undefined](out.items[i]) && given(p[1]) {
			out.items[i] = p[1]
		}
	}
	return out
}

func filterSelect(r *render, name string, v value, a args) value {
	var path value
	if strings.HasSuffix(name, "attr") {
		path, a = a.shift(r)
	}
	passes := truth
	if len(a.values) > 0 {
		test, rest := a.shift(r)
		passes = func(v value) bool { return r.test(r.needText(test).s, v, rest) }
	}
	items, out := r.truthyElements(v), &list{kind: kindGenerator}
	for i, subject := range r.pluck(items, path) {
		if passes(subject) == strings.HasPrefix(name, "select") {
			r.push(out, items[i])
		}
	}
	return out
}
