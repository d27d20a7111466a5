package jinja

import "github.com/idem-llm/idem/internal/base/jsonv"

// fromJSON converts an input, making its strings and keys with newText.
func fromJSON(v jsonv.Value, newText func(string) text) value {
	switch v.Kind() {
	case jsonv.Bool:
		return v.Bool()
	case jsonv.Int:
		if n, ok := v.Int(); ok {
			return int(n)
		}
		return bigInt{v}
	case jsonv.Float:
		f, _ := v.Float()
		return f
	case jsonv.String:
		return newText(v.Str())
	case jsonv.Array:
		items := make([]value, len(v.Items()))
		for i, item := range v.Items() {
			items[i] = fromJSON(item, newText)
		}
		return &list{items: items}
	case jsonv.Object:
		entries := make([]entry, len(v.Members()))
		for i, m := range v.Members() {
			entries[i] = entry{newText(m.Key), fromJSON(m.Value, newText)}
		}
		return &dict{entries}
	}
	return nil
}

// Strings counts the entries that v takes in Output.Shown.
func Strings(v jsonv.Value) int {
	if v.Kind() == jsonv.String {
		return 1
	}
	n := 0
	for _, item := range v.Items() {
		n += Strings(item)
	}
	for _, m := range v.Members() {
		n += 1 + Strings(m.Value)
	}
	return n
}

// filterToJSON is the tojson of transformers: json.dumps, with no HTML escaping.
func filterToJSON(r *render, v value, a args) value {
	p := a.bind(r, "ensure_ascii", "indent", "separators", "sort_keys")
	style := jsonv.Python
	style.ASCII, style.SortKeys = truth(p[0]), truth(p[3])
	if given(p[1]) {
		style.Multiline, style.Indent, style.Comma = true, r.indentation(p[1]).s, ","
	}
	if given(p[2]) {
		pair := r.unpack(p[2], 2)
		style.Comma, style.Colon = r.needText(pair[0]).s, r.needText(pair[1]).s
	}
	e := jsonEncoder{r: r, style: style}
	converted := e.convert(v, 0)
	return r.derive(text{data: []part{{origin: e.origin}}}, string(converted.Append(make([]byte, 0, e.size), style)))
}

// jsonEncoder converts a value back to JSON, charging for its text before that is written.
type jsonEncoder struct {
	r      *render
	style  jsonv.Style
	size   int
	origin origin // of the strings met
}

func (e *jsonEncoder) grow(n int) {
	e.size += n
	e.r.checkLength(e.size)
}

func (e *jsonEncoder) string(t text) string {
	e.grow(len(t.s) + len(`""`))
	e.r.step(len(t.data))
	e.origin = e.origin.with(t.data)
	return t.s
}

func (e *jsonEncoder) convert(v value, depth int) jsonv.Value {
	e.r.enter()
	defer e.r.leave()
	e.r.alloc(1, 2*itemSize)
	e.grow(1 + len(e.style.Comma) + len(e.style.Colon) + depth*len(e.style.Indent))
	switch v := v.(type) {
	case nil:
		return jsonv.NewNull()
	case bool:
		return jsonv.NewBool(v)
	case int:
		return jsonv.NewInt(int64(v))
	case bigInt:
		e.grow(len(v.json.Number()))
		return v.json
	case float64:
		return jsonv.NewFloat(v)
	case text:
		return jsonv.NewString(e.string(v))
	case *list:
		items := make([]jsonv.Value, len(v.items))
		for i, item := range v.items {
			items[i] = e.convert(item, depth+1)
		}
		return jsonv.NewArray(items...)
	case *dict:
		members := make([]jsonv.Member, len(v.entries))
		for i, m := range v.entries {
			key, ok := m.key.(text)
			if !ok {
				key.s = e.convert(m.key, depth+1).String()
			}
			members[i] = jsonv.Member{Key: e.string(key), Value: e.convert(m.value, depth+1)}
		}
		return jsonv.NewObject(members...)
	}
	panic(e.r.wrongType(v, "something that JSON can hold"))
}
