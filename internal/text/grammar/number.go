package grammar

import (
	"cmp"
	"math/big"
	"strconv"
	"strings"
)

// maxDigits bounds each side of the point, so that a number ends. It is raised
// where a bound could not be met otherwise.
const maxDigits = 20

// decimal is a number in plain digits.
type decimal struct {
	negative        bool
	whole, fraction string // no leading zeros, or "0"; no trailing zeros
}

// parseDecimal reads a JSON number of ordinary size.
func parseDecimal(text string) (decimal, bool) {
	if len(text) > 400 {
		return decimal{}, false
	}
	mantissa, exponent, _ := strings.Cut(strings.ToLower(text), "e")
	shift, err := strconv.Atoi(cmp.Or(exponent, "0"))
	if err != nil || shift < -400 || shift > 400 {
		return decimal{}, false
	}
	value, ok := new(big.Rat).SetString(text)
	if !ok {
		return decimal{}, false
	}
	whole, fraction, _ := strings.Cut(new(big.Rat).Abs(value).FloatString(len(mantissa)+max(-shift, 0)), ".")
	return decimal{value.Sign() < 0, whole, strings.TrimRight(fraction, "0")}, true
}

func (d decimal) String() string {
	text := strings.TrimSuffix(d.whole+"."+d.fraction, ".")
	if d.negative {
		return "-" + text
	}
	return text
}

func (d decimal) rat() *big.Rat {
	value, _ := new(big.Rat).SetString(d.String())
	return value
}

// limit is one end of a range of numbers; the zero value is no limit.
type limit struct {
	decimal
	exclusive bool
}

func (l limit) isSet() bool { return l.whole != "" }

// The sides of a range, as the sign of a number that is within the limit minus the limit.
const (
	lower = 1
	upper = -1
)

// admits reports whether a number that compares to the limit as order does is within it.
func (l limit) admits(order, side int) bool {
	return !l.isSet() || order == side || order == 0 && !l.exclusive
}

func (l limit) admitsValue(value *big.Rat, side int) bool {
	return !l.isSet() || l.admits(value.Cmp(l.rat()), side)
}

func (l limit) tighter(other limit, side int) limit {
	if other.isSet() && l.admitsValue(other.rat(), side) {
		return other
	}
	return l
}

// numbers is a set of numbers.
type numbers struct {
	low, high limit
	step      decimal // they are its multiples, unless it is the zero value
}

var one = decimal{whole: "1"}

func (n numbers) contains(d decimal) bool {
	value := d.rat()
	return n.low.admitsValue(value, lower) && n.high.admitsValue(value, upper) &&
		(n.step == decimal{} || value.Quo(value, n.step.rat()).IsInt())
}

// numeral is the state of reading a number.
type numeral struct {
	negative, nonzero bool
	inFraction        bool
	digits            int    // on the current side of the point
	order             [2]int // of the digits so far against those of each limit
	remainder         int    // of the digits so far, modulo the step's
}

// dfa returns the numbers' spellings that have no exponent.
func (n numbers) dfa(work *budget) (*dfa, error) {
	r := numeralReader{limits: [2]limit{n.low, n.high}, modulus: 1, wholeDigits: maxDigits}
	r.fractionDigits = max(maxDigits, len(n.low.fraction)+1, len(n.high.fraction)+1)
	if !n.low.negative {
		r.wholeDigits = max(r.wholeDigits, len(n.low.whole)+1)
	}
	if n.high.negative {
		r.wholeDigits = max(r.wholeDigits, len(n.high.whole)+1)
	}
	if n.step != (decimal{}) {
		modulus, err := strconv.Atoi(n.step.whole + n.step.fraction)
		if err != nil || modulus > maxDFAStates {
			return nil, errTooComplex
		}
		r.modulus, r.fractionDigits = modulus, len(n.step.fraction)
	}
	return explore(work, numeral{}, r.visit)
}

type numeralReader struct {
	limits                      [2]limit
	modulus                     int
	wholeDigits, fractionDigits int
}

func (r *numeralReader) visit(s numeral, link func(first, last rune, to numeral)) bool {
	// No range above zero needs a sign, which also spares its readers "-0".
	if s == (numeral{}) && (r.limits[0].negative || !r.limits[0].isSet()) {
		link('-', '-', numeral{negative: true})
	}
	if !s.inFraction && s.digits > 0 && r.fractionDigits > 0 {
		link('.', '.', r.atPoint(s))
	}
	if s.inFraction && s.digits < r.fractionDigits || !s.inFraction && s.digits < r.wholeDigits && (s.digits == 0 || s.nonzero) {
		for digit := '0'; digit <= '9'; digit++ {
			link(digit, digit, r.afterDigit(s, byte(digit)))
		}
	}
	return s.digits > 0 && r.accepts(s)
}

func (r *numeralReader) afterDigit(s numeral, digit byte) numeral {
	for i, l := range r.limits {
		theirs := l.whole
		if s.inFraction {
			theirs = l.fraction
		}
		switch {
		case s.digits >= len(theirs) && !s.inFraction:
			s.order[i] = 1
		case s.order[i] != 0:
		case s.digits >= len(theirs):
			s.order[i] = cmp.Compare(digit, '0')
		default:
			s.order[i] = cmp.Compare(digit, theirs[s.digits])
		}
	}
	s.digits++
	s.nonzero = s.nonzero || digit != '0'
	s.remainder = (s.remainder*10 + int(digit-'0')) % r.modulus
	return s
}

func (r *numeralReader) atPoint(s numeral) numeral {
	for i, l := range r.limits {
		s.order[i] = cmp.Or(cmp.Compare(s.digits, len(l.whole)), s.order[i])
	}
	s.inFraction, s.digits = true, 0
	return s
}

func (r *numeralReader) accepts(s numeral) bool {
	if !s.inFraction {
		s = r.atPoint(s)
	}
	for i, side := range [2]int{lower, upper} {
		l, order, negative := r.limits[i], s.order[i], s.negative && s.nonzero
		if order == 0 && s.digits < len(l.fraction) {
			order = -1
		}
		if negative != l.negative {
			order = 1
		}
		if negative {
			order = -order
		}
		if !l.admits(order, side) {
			return false
		}
	}
	for ; s.remainder != 0 && s.digits < r.fractionDigits; s.digits++ {
		s.remainder = s.remainder * 10 % r.modulus
	}
	return s.remainder == 0
}
