package grammar

import (
	"math/big"
	"sort"
	"strconv"
	"strings"
)

const (
	// A number that has a bound and is not yet within it must get there by this place after the point, or
	// by one beyond the bound's last. Otherwise a model that wants 0, where 0 is excluded, would never stop.
	settlingPlaces = 20

	minExponent, maxExponent = -999, 308 // beyond which no reader of float64 would take the number

	wholePart    = `-?(0|[1-9]\d*)`
	exponentUp   = `\+?([0-2]?\d?\d|30[0-8])`
	numeralBytes = "0123456789-+.eE"
)

// The spellings of numbers. A loose integer may also be 5.0 or 1e6.
var (
	numberSyntax       = builtinPattern(wholePart + `(\.\d+)?([eE](-\d{1,3}|` + exponentUp + `))?`)
	integerSyntax      = builtinPattern(wholePart)
	looseIntegerSyntax = builtinPattern(wholePart + `(\.0{1,20})?([eE]` + exponentUp + `)?`)
)

// number matches the spellings of a set of numbers, by exact arithmetic on the text so far.
//
// Its position has the syntax's state in at, and the text in data. From the e on, phase is set, and the
// exponent must lie between count and extra.
type number struct {
	syntax       *dfa
	integer      bool
	above, below magnitudes // of the numbers from zero up, and from zero down
	multiple     *big.Rat   // nil if the numbers are dense
	stepMatters  bool       // the syntax does not see to it
	places       int
	limitDigits  []string // each limit's significant digits
}

// magnitudes is a range of absolute values.
type magnitudes struct {
	low, high         *big.Rat // high is nil if there is none
	lowOpen, highOpen bool
	top               int // no exponent in scientific notation is higher
}

func newMagnitudes(low, high limit) magnitudes {
	m := magnitudes{low: new(big.Rat), top: maxExponent}
	if low.isSet() && !low.negative {
		m.low, m.lowOpen = low.rat(), low.exclusive
	}
	if high.isSet() {
		m.high, m.highOpen = high.rat(), high.exclusive
		m.top = min(m.top, len(strings.TrimLeft(high.whole+high.fraction, "0"))-len(high.fraction)-1)
	}
	return m
}

func (m magnitudes) reaches(x *big.Rat) bool {
	order := x.Cmp(m.low)
	return order > 0 || order == 0 && !m.lowOpen
}

func (m magnitudes) exceededBy(x *big.Rat) bool {
	return m.high != nil && (x.Cmp(m.high) > 0 || m.highOpen && x.Cmp(m.high) == 0)
}

// holds reports whether the range has a multiple of unit that is at least from, and below to unless that is nil.
func (m magnitudes) holds(from, to, unit *big.Rat) bool {
	if from.Cmp(m.low) < 0 {
		from = m.low
	}
	x := new(big.Rat).Quo(from, unit)
	x.Mul(x.SetInt(new(big.Int).Quo(x.Num(), x.Denom())), unit)
	if x.Cmp(from) < 0 || !m.reaches(x) {
		x.Add(x, unit)
	}
	return !m.exceededBy(x) && (to == nil || x.Cmp(to) < 0)
}

// newNumber returns the rule for a set, whose step must be whole if the syntax is an integer's.
func newNumber(set numbers, syntax *dfa, integer bool) Rule {
	n := &number{
		syntax: syntax, integer: integer,
		above: newMagnitudes(set.low, set.high), below: newMagnitudes(set.high.negated(), set.low.negated()),
		places: max(settlingPlaces, len(set.low.fraction)+1, len(set.high.fraction)+1),
	}
	if set.step != (decimal{}) {
		n.multiple, n.stepMatters = set.step.rat(), !integer || set.step != one
	}
	for _, l := range []limit{set.low, set.high} {
		n.limitDigits = append(n.limitDigits, strings.Trim(l.whole+l.fraction, "0"))
	}
	if !n.above.holds(new(big.Rat), nil, n.unit(0)) && !n.hasNegative() {
		return nothing
	}
	return n
}

func (n *number) bytes() int { return 768 + 4*n.places + 2*(n.above.top-minExponent) }

func powerOfTen(exponent int) *big.Rat {
	power := new(big.Rat).SetInt(new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(max(exponent, -exponent))), nil))
	if exponent < 0 {
		power.Inv(power)
	}
	return power
}

func times(a, b *big.Rat) *big.Rat { return new(big.Rat).Mul(a, b) }

// unit returns what a number must be a multiple of, once it has so many places after the point.
func (n *number) unit(places int) *big.Rat {
	if n.multiple != nil {
		return n.multiple
	}
	return powerOfTen(-max(n.places, places))
}

func (n *number) hasNegative() bool { return n.below.holds(n.unit(0), nil, n.unit(0)) }

// mantissa is the text of a number before any exponent.
type mantissa struct {
	magnitudes
	value           *big.Rat // absolute
	whole, fraction string
	hasPoint        bool
}

func (n *number) parse(text string) mantissa {
	text, negative := strings.CutPrefix(text, "-")
	m := mantissa{magnitudes: n.above}
	if negative {
		m.magnitudes = n.below
	}
	m.whole, m.fraction, m.hasPoint = strings.Cut(text, ".")
	m.value = decimal{whole: m.whole, fraction: m.fraction}.rat()
	return m
}

// atLeast reports whether x meets the lower bound and the step, as then do ten times x.
func (n *number) atLeast(m mantissa, x *big.Rat) bool {
	return m.reaches(x) && (n.multiple == nil || new(big.Rat).Quo(x, n.multiple).IsInt())
}

// plainAhead reports whether more digits can make a number of the set.
func (n *number) plainAhead(m mantissa) bool {
	from, unit, ten := m.value, n.unit(len(m.fraction)), powerOfTen(1)
	to := new(big.Rat).Add(from, powerOfTen(-len(m.fraction)))
	if m.hasPoint || m.whole == "0" {
		return m.holds(from, to, unit)
	}
	for ; !m.exceededBy(from); from, to = times(from, ten), times(to, ten) {
		if m.high == nil || m.holds(from, to, unit) {
			return true
		}
	}
	return false
}

// scientificAhead reports whether a mantissa such as 2.5 can be completed with an exponent.
func (n *number) scientificAhead(m mantissa) bool {
	if n.integer || len(m.whole) > 1 || m.whole == "0" || len(m.fraction) > settlingPlaces || m.exceededBy(powerOfTen(minExponent)) {
		return false
	}
	end := new(big.Rat).Add(m.value, powerOfTen(-len(m.fraction)))
	for exponent := m.top; exponent >= minExponent; exponent-- {
		scale, unit := powerOfTen(exponent), powerOfTen(exponent-settlingPlaces)
		to := times(end, scale)
		if to.Cmp(m.low) <= 0 || n.multiple != nil && to.Cmp(n.multiple) <= 0 {
			break
		}
		if n.multiple != nil {
			unit = commonMultiple(unit, n.multiple)
		}
		if m.holds(times(m.value, scale), to, unit) {
			return true
		}
	}
	return false
}

// exponents returns the least and the greatest exponent that make a mantissa a number of the set.
func (n *number) exponents(m mantissa) (least, most int32) {
	lowest := minExponent
	if n.integer {
		lowest = 0
	}
	first := func(holds func(x *big.Rat) bool) int32 {
		return int32(lowest + sort.Search(maxExponent+1-lowest, func(i int) bool { return holds(times(m.value, powerOfTen(lowest+i))) }))
	}
	return first(func(x *big.Rat) bool { return n.atLeast(m, x) }), first(m.exceededBy) - 1
}

// extend appends a byte to a mantissa. Once the digits have parted from those of both limits, later ones
// cannot matter and are kept as zeros, so that few positions differ.
func (n *number) extend(text string, b byte) string {
	whole, fraction, _ := strings.Cut(strings.TrimPrefix(text, "-"), ".")
	digits := strings.TrimLeft(whole+fraction, "0")
	matters := b < '0' || n.stepMatters || digits == ""
	for _, theirs := range n.limitDigits {
		matters = matters || strings.HasPrefix(theirs, digits) || strings.TrimRight(digits, "0") == theirs
	}
	switch {
	case matters:
		return text + string(rune(b))
	case len(fraction) > n.places:
		return text
	}
	return text + "0"
}

func (n *number) enter(c *closure, up *thread) { c.wait(n, position{}, up) }

func (n *number) inMantissa(c *closure, p position, up *thread) {
	if p.data == "-" {
		// No range above zero needs a sign, which also spares its readers "-0".
		if n.hasNegative() {
			c.wait(n, p, up)
		}
		return
	}
	m := n.parse(p.data)
	if !n.plainAhead(m) && !n.scientificAhead(m) {
		return
	}
	c.wait(n, p, up)
	if n.syntax.accept[p.at] && n.atLeast(m, m.value) && !m.exceededBy(m.value) {
		c.resume(up)
	}
}

func (n *number) step(c *closure, p position, b byte, up *thread) {
	if strings.IndexByte(numeralBytes, b) < 0 {
		return
	}
	p.at = n.syntax.next(p.at, rune(b))
	switch {
	case p.at == noState:
	case b == 'e' || b == 'E':
		least, most := n.exponents(n.parse(p.data))
		n.inExponent(c, position{at: p.at, count: least, extra: most, phase: 1}, up)
	case p.phase != 0:
		p.data += string(rune(b))
		n.inExponent(c, p, up)
	default:
		p.data = n.extend(p.data, b)
		n.inMantissa(c, p, up)
	}
}

func (n *number) inExponent(c *closure, p position, up *thread) {
	least, most := int(p.count), int(p.extra)
	digits := strings.TrimLeft(p.data, "+-")
	if strings.HasPrefix(p.data, "-") {
		least, most = -most, -least
	}
	value, _ := strconv.Atoi(digits) // zero if there are none
	ahead := p.data == "" && least <= most
	for i, scale := len(digits), 1; i <= 3; i, scale = i+1, scale*10 {
		ahead = ahead || max(least, value*scale) <= min(most, (value+1)*scale-1)
	}
	if ahead {
		c.wait(n, p, up)
	}
	if digits != "" && least <= value && value <= most {
		c.resume(up)
	}
}
