package grammar

import (
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"

	"github.com/idem-llm/idem/internal/base/jsonv"
)

const (
	maxPatternLength       = 4096
	maxPatternInstructions = 1 << 14
	// maxPatternWork keeps one hopeless pattern from using up what the rest of a schema needs.
	maxPatternWork = maxWork / 4
)

// Regex matches the texts that an ECMAScript pattern matches from start to end, but for those in which
// one of the patterns of except finds a match. Nothing may follow it.
func Regex(pattern string, except ...string) (Rule, error) {
	work := &budget{maxPatternWork}
	d, err := compileMatching(work, pattern, true)
	if err != nil {
		return nil, err
	}
	for _, other := range except {
		excepted, err := compilePattern(work, other)
		if err != nil {
			return nil, err
		}
		d, err = d.restrict(work, excepted, false)
		if err != nil {
			return nil, err
		}
	}
	if d.isEmpty() {
		return nil, errors.New("it matches no possible answer")
	}
	return newCharacters(work, d, anyCount, false, true)
}

// compilePattern returns the texts in which an ECMAScript pattern finds a match.
func compilePattern(work *budget, pattern string) (*dfa, error) {
	return compileMatching(work, pattern, false)
}

// compileMatching is compilePattern, where the match may have to be the whole text. Lookaheads are
// supported at the start of an anchored pattern, where they are conditions on the whole text.
func compileMatching(work *budget, pattern string, whole bool) (*dfa, error) {
	if len(pattern) > maxPatternLength {
		return nil, fmt.Errorf("it is longer than %d bytes", maxPatternLength)
	}
	body, anchored := strings.CutPrefix(pattern, "^")
	end, alternation := scanGroups(body)
	looksAhead := strings.HasPrefix(body, "(?=") || strings.HasPrefix(body, "(?!")
	if !looksAhead || !anchored && !whole || end == 0 || alternation {
		return compileRegular(work, pattern, whole)
	}
	condition, err := compileRegular(work, "^(?:"+body[3:end]+")", false)
	if err != nil {
		return nil, err
	}
	rest, err := compileMatching(work, "^"+body[end+1:], whole)
	if err != nil {
		return nil, err
	}
	return rest.restrict(work, condition, body[2] == '=')
}

// scanGroups returns where the first group closes, and whether a | stands outside all groups.
func scanGroups(pattern string) (end int, alternation bool) {
	depth, inClass := 0, false
	for i := 0; i < len(pattern); i++ {
		switch c := pattern[i]; {
		case c == '\\':
			i++
		case inClass || c == '[':
			inClass = c != ']'
		case c == '(':
			depth++
		case c == ')':
			depth--
			if depth == 0 && end == 0 {
				end = i
			}
		case c == '|' && depth == 0:
			alternation = true
		}
	}
	return end, alternation
}

// ECMAScript's \s and \S, as the insides of a class.
const (
	spaceClass    = `\t-\r \xA0\x{1680}\x{2000}-\x{200A}\x{2028}\x{2029}\x{202F}\x{205F}\x{3000}\x{FEFF}`
	nonSpaceClass = `\x00-\x08\x0E-\x1F!-\x9F\xA1-\x{167F}\x{1681}-\x{1FFF}\x{200B}-\x{2027}\x{202A}-\x{202E}` +
		`\x{2030}-\x{205E}\x{2060}-\x{2FFF}\x{3001}-\x{FEFE}\x{FF00}-\x{10FFFF}`
)

var surrogatePair = regexp.MustCompile(`^\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}`)

// toGoSyntax respells the parts of a pattern that Go reads differently.
func toGoSyntax(pattern string) string {
	var out strings.Builder
	inClass := false
	for pattern != "" {
		n, text := 1, pattern[:1]
		switch c := pattern[0]; {
		case strings.HasPrefix(pattern, `\s`), strings.HasPrefix(pattern, `\S`):
			n, text = 2, spaceClass
			if pattern[1] == 'S' {
				text = nonSpaceClass
			}
			// The empty class keeps a hyphen that follows from forming a range.
			text += `\P{Any}`
			if !inClass {
				text = "[" + text + "]"
			}
		case strings.HasPrefix(pattern, `\u{`):
			n, text = 3, `\x{`
		case surrogatePair.MatchString(pattern):
			n = len(`\ud83d\ude00`)
			text = must(jsonv.Parse(`"` + pattern[:n] + `"`)).Str()
		case strings.HasPrefix(pattern, `\u`) && len(pattern) >= 6:
			n, text = 6, `\x{`+pattern[2:6]+`}`
		case c == '\\' && len(pattern) > 1:
			n, text = 2, pattern[:2]
		case inClass && c == '[':
			text = `\[`
		case inClass:
			inClass = c != ']'
		case strings.HasPrefix(pattern, "[^]"):
			n, text = 3, `\p{Any}`
		case strings.HasPrefix(pattern, "[]"):
			n, text = 2, `\P{Any}`
		case c == '[':
			inClass = true
		case c == '.':
			text = `[^\n\r\x{2028}\x{2029}]`
		}
		out.WriteString(text)
		pattern = pattern[n:]
	}
	return out.String()
}

func compileRegular(work *budget, pattern string, whole bool) (*dfa, error) {
	parsed, err := syntax.Parse(toGoSyntax(pattern), syntax.Perl)
	if err != nil {
		return nil, errors.New("it is malformed, or uses a back reference, a lookaround or a count above 1000")
	}
	if whole {
		parsed = &syntax.Regexp{Op: syntax.OpConcat, Sub: []*syntax.Regexp{{Op: syntax.OpBeginText}, parsed, {Op: syntax.OpEndText}}}
	}
	prog, err := syntax.Compile(parsed.Simplify())
	if err != nil || !work.spend(len(prog.Inst)) || len(prog.Inst) > maxPatternInstructions {
		return nil, errTooComplex
	}
	for _, inst := range prog.Inst {
		if inst.Op == syntax.InstEmptyWidth && syntax.EmptyOp(inst.Arg)&^(syntax.EmptyBeginText|syntax.EmptyEndText) != 0 {
			return nil, errors.New("it uses a word or line boundary")
		}
	}
	s := subsets{prog: prog, work: work, seen: make([]int, len(prog.Inst))}
	return explore(work, subset{atStart: true}, s.visit)
}

// subset is a state of the subset construction.
type subset struct {
	atStart, matched bool
	pcs              string // sorted, two bytes each
}

type subsets struct {
	prog  *syntax.Prog
	work  *budget
	seen  []int
	stamp int
}

// reach returns the instructions that consume a character next, and whether a match ends here.
func (s *subsets) reach(from subset, context syntax.EmptyOp) (consumers []*syntax.Inst, matched bool) {
	s.stamp++
	if from.atStart {
		context |= syntax.EmptyBeginText
	}
	// A match may begin anywhere.
	stack := []uint32{uint32(s.prog.Start)}
	for i := 0; i < len(from.pcs); i += 2 {
		stack = append(stack, uint32(from.pcs[i])<<8|uint32(from.pcs[i+1]))
	}
	for len(stack) > 0 {
		pc := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		if s.seen[pc] == s.stamp {
			continue
		}
		s.seen[pc] = s.stamp
		s.work.spend(1)
		switch inst := &s.prog.Inst[pc]; inst.Op {
		case syntax.InstAlt, syntax.InstAltMatch:
			stack = append(stack, inst.Out, inst.Arg)
		case syntax.InstCapture, syntax.InstNop:
			stack = append(stack, inst.Out)
		case syntax.InstEmptyWidth:
			if syntax.EmptyOp(inst.Arg)&^context == 0 {
				stack = append(stack, inst.Out)
			}
		case syntax.InstMatch:
			matched = true
		case syntax.InstFail:
		default:
			consumers = append(consumers, inst)
		}
	}
	return consumers, matched
}

func (s *subsets) visit(from subset, link func(first, last rune, to subset)) bool {
	consumers, matched := s.reach(from, 0)
	if matched || from.matched {
		link(0, unicode.MaxRune, subset{matched: true})
		return true
	}
	cuts := []rune{0, unicode.MaxRune + 1}
	for _, inst := range consumers {
		if !s.work.spend(len(inst.Rune)) {
			return false
		}
		cuts = appendCuts(cuts, inst)
	}
	slices.Sort(cuts)
	cuts = slices.Compact(cuts)
	slices.SortFunc(consumers, func(a, b *syntax.Inst) int { return int(a.Out) - int(b.Out) })
	var pcs []byte
	for i := 1; i < len(cuts) && s.work.spend(len(consumers)); i++ {
		pcs = pcs[:0]
		previous := uint32(0)
		for _, inst := range consumers {
			if inst.Out != previous && inst.MatchRune(cuts[i-1]) {
				pcs, previous = binary.BigEndian.AppendUint16(pcs, uint16(inst.Out)), inst.Out
			}
		}
		link(cuts[i-1], cuts[i]-1, subset{pcs: string(pcs)})
	}
	_, matched = s.reach(from, syntax.EmptyEndText)
	return matched
}

// appendCuts appends the characters at which an instruction's answer may change.
func appendCuts(cuts []rune, inst *syntax.Inst) []rune {
	if len(inst.Rune) != 1 {
		for i := 0; i < len(inst.Rune); i += 2 {
			cuts = append(cuts, inst.Rune[i], inst.Rune[i+1]+1)
		}
		return cuts
	}
	for r := inst.Rune[0]; ; {
		cuts = append(cuts, r, r+1)
		r = unicode.SimpleFold(r)
		if r == inst.Rune[0] {
			return cuts
		}
	}
}
