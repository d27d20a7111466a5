package grammar

import (
	"cmp"
	"math/big"
	"strconv"
	"strings"
)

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
	if text != "" && exponent == "" {
		digits, negative := strings.CutPrefix(mantissa, "-")
		whole, fraction, _ := strings.Cut(digits, ".")
		return decimal{negative && strings.Trim(digits, "0.") != "", whole, strings.TrimRight(fraction, "0")}, true
	}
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

func (l limit) negated() limit {
	l.negative = !l.negative && l.decimal != decimal{whole: "0"}
	return l
}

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
	if n == (numbers{}) {
		return true
	}
	value := d.rat()
	return n.low.admitsValue(value, lower) && n.high.admitsValue(value, upper) &&
		(n.step == decimal{} || value.Quo(value, n.step.rat()).IsInt())
}

// commonMultiple returns the least multiple of both numbers.
func commonMultiple(a, b *big.Rat) *big.Rat {
	ratio := new(big.Rat).Quo(a, b)
	return ratio.Mul(a, new(big.Rat).SetInt(ratio.Denom()))
}

// addStep keeps only the multiples of step, if their common step is of ordinary size.
func (n *numbers) addStep(step decimal) (ok bool) {
	if n.step != (decimal{}) {
		step, ok = parseDecimal(commonMultiple(step.rat(), n.step.rat()).FloatString(len(step.fraction)))
		if !ok {
			return false
		}
	}
	n.step = step
	return true
}
