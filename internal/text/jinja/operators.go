package jinja

import (
	"math"
	"math/big"
)

func (r *render) compare(op string, x, y value) bool {
	switch op {
	case "==":
		return r.equal(x, y)
	case "!=":
		return !r.equal(x, y)
	case "in":
		return r.contains(y, x)
	case "not in":
		return !r.contains(y, x)
	case "<":
		return r.order(x, y) < 0
	case "<=":
		return r.order(x, y) <= 0
	case ">":
		return r.order(x, y) > 0
	}
	return r.order(x, y) >= 0
}

func (r *render) binary(op string, x, y value) value {
	switch {
	case op == "~":
		return r.concat(r.str(x), r.str(y))
	case op == "+":
		return r.add(x, y)
	case op == "*" && (is[text](x) || is[*list](x)):
		return r.repeat(x, r.needInt(y))
	case op == "*" && (is[text](y) || is[*list](y)):
		return r.repeat(y, r.needInt(x))
	case op == "%" && is[text](x):
		if l, ok := y.(*list); ok && l.kind == kindTuple {
			return r.percentFormat(r.needText(x), l.items)
		}
		return r.percentFormat(r.needText(x), []value{y})
	}
	return r.arithmetic(op, x, y)
}

func (r *render) add(x, y value) value {
	switch x := x.(type) {
	case text:
		other := r.needText(y)
		if !x.markup && !other.markup {
			return r.concat(x, other)
		}
		sum := r.concat(r.escapeHTML(x), r.escapeHTML(other))
		sum.markup = true
		return sum
	case *list:
		other, ok := y.(*list)
		if !ok {
			panic(r.wrongType(y, "a list"))
		}
		sum := r.newList(x.kind, len(x.items)+len(other.items))
		sum.items = append(append(sum.items, x.items...), other.items...)
		return sum
	}
	return r.arithmetic("+", x, y)
}

func (r *render) repeat(v value, count int) value {
	count = max(count, 0)
	r.step(min(count, r.limits.steps+1))
	if l, ok := v.(*list); ok {
		out := r.newList(l.kind, count*len(l.items))
		for range count {
			out.items = append(out.items, l.items...)
		}
		return out
	}
	t := r.needText(v)
	r.checkLength(count * len(t.s))
	b := builder{r: r}
	for range count {
		b.write(t)
	}
	return b.text()
}

func (r *render) arithmetic(op string, x, y value) value {
	if is[bigInt](x) || is[bigInt](y) {
		panic(r.overflow())
	}
	f, g := r.needFloat(x), r.needFloat(y)
	if g == 0 && (op == "/" || op == "//" || op == "%") {
		panic(r.errorf("division by zero"))
	}
	if a, ok := asInt(x); ok && op != "/" {
		if b, ok := asInt(y); ok {
			return r.intArithmetic(op, a, b)
		}
	}
	switch op {
	case "+":
		return f + g
	case "-":
		return f - g
	case "*":
		return f * g
	case "/":
		return f / g
	case "**":
		panic(r.errorf("unsupported power of floats"))
	}
	remainder := math.Mod(f, g)
	if remainder != 0 && remainder < 0 != (g < 0) {
		remainder += g
	}
	if op == "%" {
		return math.Copysign(remainder, g)
	}
	return math.Round((f - remainder) / g)
}

func (r *render) overflow() failure { return r.errorf("unsupported integer beyond 64 bits") }

func (r *render) intArithmetic(op string, a, b int) int {
	if op == "//" || op == "%" {
		quotient, remainder := a/b, a%b
		if remainder != 0 && remainder < 0 != (b < 0) {
			quotient, remainder = quotient-1, remainder+b
		}
		if op == "%" {
			return remainder
		}
		return quotient
	}
	x, y := big.NewInt(int64(a)), big.NewInt(int64(b))
	switch op {
	case "+":
		x.Add(x, y)
	case "-":
		x.Sub(x, y)
	case "*":
		x.Mul(x, y)
	default:
		if b < 0 || b > 64 {
			panic(r.errorf("unsupported power %d", b))
		}
		x.Exp(x, y, nil)
	}
	if !x.IsInt64() {
		panic(r.overflow())
	}
	return int(x.Int64())
}

// truncate is Python's int of a number.
func (r *render) truncate(v value) value {
	if n, ok := asInt(v); ok {
		return n
	}
	if is[bigInt](v) {
		return v
	}
	f := r.needFloat(v)
	if math.IsNaN(f) || math.Abs(f) >= 1<<63 {
		panic(r.overflow())
	}
	return int(f)
}
