package jinja

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/idem-llm/idem/internal/base/jsonv"
)

// str is Python's str.
func (r *render) str(v value) text {
	switch v := v.(type) {
	case text:
		return v
	case undefined:
		return text{}
	}
	return r.repr(v)
}

// repr is Python's repr.
func (r *render) repr(v value) text {
	b := builder{r: r}
	b.repr(v)
	return b.text()
}

var floatWords = strings.NewReplacer("Infinity", "inf", "NaN", "nan")

func (b *builder) repr(v value) {
	b.r.enter()
	defer b.r.leave()
	switch v := v.(type) {
	case nil:
		b.writeString("None")
	case undefined:
		b.writeString("Undefined")
	case bool:
		if v {
			b.writeString("True")
		} else {
			b.writeString("False")
		}
	case int:
		b.writeString(strconv.Itoa(v))
	case bigInt:
		b.writeString(v.json.Number())
	case float64:
		b.writeString(floatWords.Replace(jsonv.FormatFloat(v)))
	case text:
		quoted := quote(v.s)
		if v.markup {
			quoted = "Markup(" + quoted + ")"
		}
		b.write(b.r.derive(v, quoted))
	case *list:
		b.reprList(v)
	case *dict:
		b.reprDict(v)
	case *namespace:
		b.writeString("<Namespace ")
		b.reprDict(&v.dict)
		b.writeString(">")
	default:
		// Python prints a memory address here, which no prompt should depend on.
		b.writeString("<" + typeName(v) + ">")
	}
}

func (b *builder) reprList(l *list) {
	opener, closer := "[", "]"
	if l.kind == kindTuple {
		opener, closer = "(", ")"
		if len(l.items) == 1 {
			closer = ",)"
		}
	}
	b.writeString(opener)
	for i, item := range l.items {
		if i > 0 {
			b.writeString(", ")
		}
		b.repr(item)
	}
	b.writeString(closer)
}

func (b *builder) reprDict(d *dict) {
	b.writeString("{")
	for i, e := range d.entries {
		if i > 0 {
			b.writeString(", ")
		}
		b.repr(e.key)
		b.writeString(": ")
		b.repr(e.value)
	}
	b.writeString("}")
}

func quote(s string) string {
	mark := '\''
	if strings.Contains(s, "'") && !strings.Contains(s, `"`) {
		mark = '"'
	}
	var b strings.Builder
	b.WriteRune(mark)
	for _, c := range s {
		switch i := strings.IndexRune("\\\n\r\t", c); {
		case i >= 0:
			b.WriteString(`\` + `\nrt`[i:i+1])
		case c == mark:
			b.WriteString(`\` + string(c))
		case unicode.IsPrint(c):
			b.WriteRune(c)
		case c <= 0xff:
			fmt.Fprintf(&b, `\x%02x`, c)
		case c <= 0xffff:
			fmt.Fprintf(&b, `\u%04x`, c)
		default:
			fmt.Fprintf(&b, `\U%08x`, c)
		}
	}
	b.WriteRune(mark)
	return b.String()
}

// percentFormat is Python's % on a string, for %s, %r, %d and %%.
func (r *render) percentFormat(format text, values []value) text {
	b := builder{r: r}
	for {
		before, after, found := strings.Cut(format.s, "%")
		b.write(format.cut(0, len(before)))
		if !found {
			break
		}
		r.step(1 + len(format.data))
		verb := after[:min(1, len(after))]
		format = format.cut(len(before)+1+len(verb), len(format.s))
		if verb == "%" {
			b.writeString("%")
			continue
		}
		if len(values) == 0 {
			panic(r.errorf("too few values for the format"))
		}
		switch verb {
		case "s":
			b.write(r.str(values[0]))
		case "r":
			b.repr(values[0])
		case "d":
			b.repr(r.truncate(values[0]))
		default:
			panic(r.errorf("unsupported format %q", "%"+verb))
		}
		values = values[1:]
	}
	if len(values) > 0 {
		panic(r.errorf("too many values for the format"))
	}
	return b.text()
}

// braceFormat is Python's str.format, for {}, {0} and {name}.
func braceFormat(r *render, format text, a args) value {
	r.scan(format.s)
	b := builder{r: r}
	for next := 0; ; {
		i := strings.IndexAny(format.s, "{}")
		if i < 0 {
			b.write(format)
			return b.text()
		}
		r.step(1 + len(format.data))
		b.write(format.cut(0, i))
		brace := format.s[i : i+1]
		if strings.HasPrefix(format.s[i+1:], brace) {
			b.writeString(brace)
			format = format.cut(i+2, len(format.s))
			continue
		}
		field, rest, closed := strings.Cut(format.s[i+1:], "}")
		switch {
		case brace == "}" || !closed:
			panic(r.errorf("unmatched %q in a format", brace))
		case field == "":
			b.write(r.str(a.formatField(r, strconv.Itoa(next))))
			next++
		default:
			b.write(r.str(a.formatField(r, field)))
		}
		format = format.cut(len(format.s)-len(rest), len(format.s))
	}
}

func (a args) formatField(r *render, field string) value {
	positional := a.positional()
	if n, err := strconv.Atoi(field); err == nil && n >= 0 && n < len(positional) {
		return positional[n]
	}
	r.step(len(a.names))
	for i, name := range a.names {
		if name == field {
			return a.values[len(positional)+i]
		}
	}
	panic(r.errorf("unknown or unsupported format field %.40q", field))
}
