package jinja

import "slices"

// parser builds statements (here) and expressions (parse_expr.go) by recursive descent.
type parser struct {
	tokens  []token
	pos     int
	nesting int
	loops   int // for loops that a break could leave from here
}

func (p *parser) peek() token { return p.tokens[p.pos] }

func (p *parser) next() token {
	t := p.peek()
	if t.kind != tokEOF {
		p.pos++
	}
	return t
}

// at reports whether the next tokens are these operators or keywords.
func (p *parser) at(words ...string) bool {
	for i, word := range words {
		if t := p.tokens[p.pos+i]; t.text != word || t.kind != tokOp && t.kind != tokName {
			return false
		}
	}
	return true
}

func (p *parser) take(words ...string) bool {
	found := p.at(words...)
	if found {
		p.pos += len(words)
	}
	return found
}

func (p *parser) expected(what string) failure {
	t := p.peek()
	if t.kind == tokEOF {
		return failAt(t.line, "expected %s, found the end of the template", what)
	}
	return failAt(t.line, "expected %s, found %.40q", what, t.text)
}

func (p *parser) expect(word string) {
	if !p.take(word) {
		panic(p.expected(`"` + word + `"`))
	}
}

func (p *parser) name() string {
	if p.peek().kind != tokName {
		panic(p.expected("a name"))
	}
	return p.next().text
}

func (p *parser) endTag() {
	if p.peek().kind != tokEnd {
		panic(p.expected("the end of the tag"))
	}
	p.next()
}

func (p *parser) enter() {
	p.nesting++
	if p.nesting > maxNesting {
		panic(failAt(p.peek().line, "%w: nested more than %d deep", ErrLimit, maxNesting))
	}
}

func (p *parser) leave() { p.nesting-- }

// body parses statements up to and including the name of one of the closing tags, which it returns.
// With no closers it runs to the end of the template.
func (p *parser) body(closers ...string) ([]stmt, string) {
	p.enter()
	defer p.leave()
	var body []stmt
	for {
		t := p.next()
		var a action
		switch t.kind {
		case tokData:
			a = &printStmt{&literal{plain(t.text)}}
		case tokPrint:
			a = &printStmt{p.tuple(p.expr)}
		case tokBlock:
			name := p.name()
			if slices.Contains(closers, name) {
				return body, name
			}
			a = p.statement(name)
		default:
			if len(closers) > 0 {
				panic(p.expected(closers[0]))
			}
			return body, ""
		}
		if t.kind != tokData {
			p.endTag()
		}
		body = append(body, stmt{t.line, a})
	}
}

// block ends the opening tag and parses its body.
func (p *parser) block(closers ...string) ([]stmt, string) {
	p.endTag()
	return p.body(closers...)
}

// isolated parses a block whose output is captured, which no break may leave.
func (p *parser) isolated(closer string) []stmt {
	loops := p.loops
	p.loops = 0
	body, _ := p.block(closer)
	p.loops = loops
	return body
}

// statement parses from after a tag's name to before the end of its last tag.
func (p *parser) statement(name string) action {
	switch name {
	case "if":
		return p.ifStatement()
	case "for":
		return p.forStatement()
	case "set":
		return p.setStatement()
	case "macro":
		return p.macroStatement()
	case "filter":
		block := &blockExpr{}
		value := p.filters(p.filter(block))
		block.body = p.isolated("endfilter")
		return &printStmt{value}
	case "generation":
		return &printStmt{&blockExpr{p.isolated("endgeneration")}}
	case "break", "continue":
		if p.loops == 0 {
			panic(failAt(p.peek().line, "%s outside a loop", name))
		}
		if name == "break" {
			return flowBreak
		}
		return flowContinue
	}
	panic(failAt(p.peek().line, "unsupported or misplaced tag %q", name))
}

func (p *parser) ifStatement() action {
	s := &ifStmt{}
	closer := "elif"
	for closer == "elif" {
		b := branch{line: p.peek().line, test: p.tuple(p.or)}
		b.body, closer = p.block("endif", "elif", "else")
		s.branches = append(s.branches, b)
	}
	if closer == "else" {
		s.otherwise, _ = p.block("endif")
	}
	return s
}

func (p *parser) forStatement() action {
	s := &forStmt{target: p.targets()}
	p.expect("in")
	s.items = p.tuple(p.or)
	if p.take("if") {
		s.filter = p.expr()
	}
	if p.at("recursive") {
		panic(failAt(p.peek().line, "unsupported recursive loop"))
	}
	var closer string
	p.loops++
	s.body, closer = p.block("endfor", "else")
	p.loops--
	if closer == "else" {
		s.otherwise, _ = p.block("endfor")
	}
	return s
}

func (p *parser) setStatement() action {
	s := &setStmt{target: p.targets()}
	if p.take("=") {
		s.value = p.tuple(p.expr)
		return s
	}
	block := &blockExpr{}
	s.value = p.filters(block)
	block.body = p.isolated("endset")
	return s
}

func (p *parser) targets() target {
	p.enter()
	defer p.leave()
	parts := []target{p.target()}
	for p.take(",") {
		parts = append(parts, p.target())
	}
	if len(parts) == 1 {
		return parts[0]
	}
	return target{parts: parts}
}

func (p *parser) target() target {
	if p.take("(") {
		t := p.targets()
		p.expect(")")
		return t
	}
	t := target{name: p.name()}
	if p.take(".") {
		t.attr = p.name()
	}
	return t
}

func (p *parser) macroStatement() action {
	s := &macroStmt{name: p.name()}
	p.expect("(")
	p.commaList(")", func() {
		s.params = append(s.params, p.name())
		var value expr
		if p.take("=") {
			value = p.expr()
		}
		s.defaults = append(s.defaults, value)
	})
	s.body = p.isolated("endmacro")
	return s
}

// commaList calls item for each element up to closer; a trailing comma is allowed.
func (p *parser) commaList(closer string, item func()) {
	for !p.take(closer) {
		item()
		if !p.at(closer) {
			p.expect(",")
		}
	}
}
