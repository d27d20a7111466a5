// Package fmath has the elementary functions that results depend on. Those in package math differ
// between architectures; these are fixed sequences of IEEE operations, so their bits do not.
package fmath

import "math"

// Each constant is split so that its leading parts times a whole quotient are exact.
const (
	ln2Hi     = 0x1.62e42feep-1
	ln2Lo     = math.Ln2 - ln2Hi
	halfPiHi  = 0x1.921fb5p0
	halfPiMid = 0x1.110b46p-26
	halfPiLo  = math.Pi/2 - halfPiHi - halfPiMid
)

// mulAdd is a·b + c with two roundings: the conversion stops the compiler from fusing them.
func mulAdd(a, b, c float64) float64 { return float64(a*b) + c }

// cubic is c0 + c1·x + c2·x² + c3·x³, grouped so that its halves run side by side.
func cubic(x, x2, c0, c1, c2, c3 float64) float64 {
	return mulAdd(x2, mulAdd(x, c3, c2), mulAdd(x, c1, c0))
}

// nearestProduct rounds a·b, which must be below 2⁵¹ in magnitude, to a whole number.
func nearestProduct(a, b float64) float64 {
	const shift = 0x1.8p52
	return float64(mulAdd(a, b, shift)) - shift
}

// pow2 is 2ⁿ for a normal exponent n.
func pow2(n int) float64 { return math.Float64frombits(uint64(n+1023) << 52) }

// Exp returns eˣ, within two units in the last place.
func Exp(x float64) float64 {
	switch {
	case math.IsNaN(x):
		return math.NaN()
	case x > 710:
		return math.Inf(1)
	case x < -746:
		return 0
	}
	k := nearestProduct(x, math.Log2E)
	r := mulAdd(k, -ln2Lo, mulAdd(k, -ln2Hi, x))
	r2 := float64(r * r)
	r4 := float64(r2 * r2)
	// Taylor's series through r¹³.
	p := cubic(r, r2, 1.0/3628800, 1.0/39916800, 1.0/479001600, 1.0/6227020800)
	p = mulAdd(r4, p, cubic(r, r2, 1.0/720, 1.0/5040, 1.0/40320, 1.0/362880))
	p = mulAdd(r4, p, cubic(r, r2, 1.0/2, 1.0/6, 1.0/24, 1.0/120))
	// Two factors reach the subnormal and the infinite results.
	n := int(k)
	return float64(float64((1+mulAdd(r2, p, r))*pow2(n>>1)) * pow2(n-n>>1))
}

// Log returns the natural logarithm of x, within two units in the last place.
func Log(x float64) float64 {
	exponent := 0
	switch {
	case x == 0:
		return math.Inf(-1)
	case !(x > 0):
		return math.NaN()
	case x > math.MaxFloat64:
		return x
	case x < 0x1p-1022:
		x, exponent = x*0x1p54, -54
	}
	// x = 2ᵏ·(1+f), with 1+f between √½ and √2.
	bits := math.Float64bits(x)
	shift := int64(bits-math.Float64bits(math.Sqrt2/2)) >> 52
	f := math.Float64frombits(bits-uint64(shift)<<52) - 1
	k := float64(exponent + int(shift))
	// log(1+f) = 2·atanh(s) = f - s·(f - t), with t = 2s²/3 + 2s⁴/5 + …
	s := f / (2 + f)
	z := float64(s * s)
	z2 := float64(z * z)
	z4 := float64(z2 * z2)
	p := mulAdd(z4, mulAdd(z, 2.0/21, 2.0/19), cubic(z, z2, 2.0/11, 2.0/13, 2.0/15, 2.0/17))
	p = mulAdd(z4, p, cubic(z, z2, 2.0/3, 2.0/5, 2.0/7, 2.0/9))
	return mulAdd(k, ln2Hi, f+mulAdd(s, mulAdd(z, p, -f), float64(k*ln2Lo)))
}

// MaxAngle is the largest magnitude that SinCos accepts.
const MaxAngle = 1 << 28

// SinCos returns the sine and cosine of x, each within 3e-16. Both are NaN past MaxAngle.
func SinCos(x float64) (sin, cos float64) {
	if !(math.Abs(x) <= MaxAngle) {
		return math.NaN(), math.NaN()
	}
	k := nearestProduct(x, 2/math.Pi)
	r := mulAdd(k, -halfPiLo, mulAdd(k, -halfPiMid, mulAdd(k, -halfPiHi, x)))
	z := float64(r * r)
	z2 := float64(z * z)
	z4 := float64(z2 * z2)
	// Taylor's series through r¹⁷ and r¹⁶.
	s := mulAdd(z4, cubic(z, z2, -1.0/39916800, 1.0/6227020800, -1.0/1307674368000, 1.0/355687428096000),
		cubic(z, z2, -1.0/6, 1.0/120, -1.0/5040, 1.0/362880))
	c := mulAdd(z4, cubic(z, z2, -1.0/3628800, 1.0/479001600, -1.0/87178291200, 1.0/20922789888000),
		cubic(z, z2, -1.0/2, 1.0/24, -1.0/720, 1.0/40320))
	s, c = mulAdd(r, float64(z*s), r), mulAdd(z, c, 1)
	switch int64(k) & 3 {
	case 0:
		return s, c
	case 1:
		return c, -s
	case 2:
		return -s, -c
	default:
		return -c, s
	}
}

// Pow returns xʸ for x ≥ 0, and NaN for a negative x. Its relative error is about |y·log x|·2⁻⁵².
func Pow(x, y float64) float64 {
	switch {
	case y == 0:
		return 1
	case y == 1 && x >= 0:
		return x
	}
	return Exp(float64(y * Log(x)))
}
