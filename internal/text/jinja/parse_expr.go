package jinja

import (
	"slices"
	"strconv"
	"strings"
)

// tuple parses one item, or several separated by commas.
func (p *parser) tuple(item func() expr) expr {
	first := item()
	if !p.at(",") {
		return first
	}
	items := []expr{first}
	for p.take(",") && !p.at(")") && p.peek().kind != tokEnd {
		items = append(items, item())
	}
	return &listExpr{items, kindTuple}
}

func (p *parser) expr() expr {
	p.enter()
	defer p.leave()
	e := p.or()
	for p.take("if") {
		c := &condExpr{then: e, test: p.or(), otherwise: &literal{undefined{"the missing else"}}}
		if p.take("else") {
			c.otherwise = p.expr()
		}
		e = c
	}
	return e
}

func (p *parser) or() expr {
	e := p.and()
	for p.take("or") {
		e = &logicExpr{e, p.and(), true}
	}
	return e
}

func (p *parser) and() expr {
	e := p.not()
	for p.take("and") {
		e = &logicExpr{e, p.not(), false}
	}
	return e
}

func (p *parser) not() expr {
	if !p.take("not") {
		return p.comparison()
	}
	p.enter()
	defer p.leave()
	return &notExpr{p.not()}
}

func (p *parser) comparison() expr {
	c := &compareExpr{first: p.binary(0)}
	for {
		switch {
		case p.take("not", "in"):
			c.ops = append(c.ops, "not in")
		case p.at("in") || p.atOperator("==", "!=", "<", "<=", ">", ">="):
			c.ops = append(c.ops, p.next().text)
		case len(c.ops) == 0:
			return c.first
		default:
			return c
		}
		c.rest = append(c.rest, p.binary(0))
	}
}

func (p *parser) atOperator(ops ...string) bool {
	return p.peek().kind == tokOp && slices.Contains(ops, p.peek().text)
}

// precedence lists the arithmetic operators from the loosest to the tightest.
var precedence = [][]string{{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}

func (p *parser) binary(level int) expr {
	if level == len(precedence) {
		return p.filters(p.unary())
	}
	e := p.binary(level + 1)
	for p.atOperator(precedence[level]...) {
		e = &binaryExpr{p.next().text, e, p.binary(level + 1)}
	}
	return e
}

func (p *parser) unary() expr {
	p.enter()
	defer p.leave()
	if p.atOperator("-", "+") {
		return &signExpr{p.next().text == "-", p.unary()}
	}
	return p.postfix(p.primary())
}

func (p *parser) primary() expr {
	switch t := p.peek(); {
	case t.kind == tokName:
		return nameOrConstant(p.next().text)
	case t.kind == tokNumber:
		return p.number()
	case t.kind == tokString:
		var s strings.Builder
		for p.peek().kind == tokString {
			s.WriteString(p.next().text)
		}
		return &literal{plain(s.String())}
	case p.take("(", ")"):
		return &listExpr{kind: kindTuple}
	case p.take("("):
		e := p.tuple(p.expr)
		p.expect(")")
		return e
	case p.take("["):
		e := &listExpr{}
		p.commaList("]", func() { e.items = append(e.items, p.expr()) })
		return e
	case p.take("{"):
		e := &dictExpr{}
		p.commaList("}", func() {
			e.keys = append(e.keys, p.expr())
			p.expect(":")
			e.values = append(e.values, p.expr())
		})
		return e
	}
	panic(p.expected("an expression"))
}

func nameOrConstant(name string) expr {
	switch name {
	case "true", "True":
		return &literal{true}
	case "false", "False":
		return &literal{false}
	case "none", "None":
		return &literal{nil}
	}
	return &nameExpr{name: name, missing: undefined{name}}
}

func (p *parser) number() expr {
	t := p.next()
	digits := strings.ReplaceAll(t.text, "_", "")
	if n, err := strconv.Atoi(digits); err == nil {
		return &literal{n}
	}
	f, err := strconv.ParseFloat(digits, 64)
	if err != nil || !strings.ContainsAny(digits, ".eE") {
		panic(failAt(t.line, "the number %.40s is out of range", t.text))
	}
	return &literal{f}
}

func (p *parser) postfix(e expr) expr {
	for {
		switch {
		case p.take("."):
			if p.peek().kind == tokNumber {
				e = &indexExpr{e, p.number()}
			} else {
				e = &attrExpr{e, p.name()}
			}
		case p.take("["):
			e = p.subscript(e)
			p.expect("]")
		case p.at("("):
			e = &callExpr{e, p.arguments()}
		default:
			return e
		}
	}
}

func (p *parser) subscript(e expr) expr {
	bound := func() expr {
		if p.at(":") || p.at("]") {
			return &literal{nil}
		}
		return p.expr()
	}
	if p.at("]") {
		panic(p.expected("an index"))
	}
	start := bound()
	if !p.take(":") {
		return &indexExpr{e, start}
	}
	stop := bound()
	p.take(":")
	return &sliceExpr{e, start, stop, bound()}
}

// arguments parses a parenthesised argument list, if one is next.
func (p *parser) arguments() (list argList) {
	if !p.take("(") {
		return list
	}
	p.commaList(")", func() {
		switch t := p.peek(); {
		case p.atOperator("*", "**"):
			panic(failAt(t.line, "unsupported argument unpacking with %q", t.text))
		case t.kind == tokName && p.take(t.text, "="):
			list.names = append(list.names, t.text)
		case len(list.names) > 0:
			panic(p.expected("a keyword argument"))
		}
		list.values = append(list.values, p.expr())
	})
	return list
}

// filters parses the filters and tests that follow e.
func (p *parser) filters(e expr) expr {
	for {
		switch {
		case p.take("|"):
			e = p.filter(e)
		case p.take("is", "not"):
			e = &notExpr{p.test(e)}
		case p.take("is"):
			e = p.test(e)
		default:
			return e
		}
	}
}

func (p *parser) filter(e expr) expr {
	return &filterExpr{e, p.name(), p.arguments()}
}

func (p *parser) test(e expr) expr {
	t := &testExpr{operand: e, name: p.name()}
	switch kind := p.peek().kind; {
	case p.at("("):
		t.args = p.arguments()
	case p.at("else") || p.at("or") || p.at("and"):
	case kind == tokName || kind == tokString || kind == tokNumber || p.at("[") || p.at("{"):
		t.args.values = []expr{p.postfix(p.primary())}
	}
	return t
}
