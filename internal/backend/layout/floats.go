package layout

// An eight-bit float spans 18 bits, which no integer product takes at once. Packing therefore scales
// each group by a power of two that gives its largest weight the top exponent, and a product takes
// the 16 bits from there down as two signed bytes, each as a block of its own. The four lowest
// exponents, less than a 1,920th of the group's largest weight, count as zero.
//
// A packed byte has the exponent as its high nibble, and the sign above the mantissa as its low one.

// FloatMantissas are the values of the low nibble.
var FloatMantissas = [16]int8{8, 9, 10, 11, 12, 13, 14, 15, -8, -9, -10, -11, -12, -13, -14, -15}

// Digit is one byte of a float: its mantissa, shifted left by its exponent less Exponent, rounded
// half up and wrapped. It is 0 for exponents outside First to First+7.
type Digit struct {
	First, Exponent int
	Unit            float32
}

// FloatDigits add up to the float.
var FloatDigits = [...]Digit{{First: 8, Exponent: 12, Unit: 4}, {First: 4, Exponent: 4, Unit: 1. / 64}}

// Shift gives the shift for an exponent, if that reaches the digit.
func (d Digit) Shift(exponent int) (left int, ok bool) {
	return exponent - d.Exponent, exponent >= d.First && exponent < d.First+8
}

// Of is the digit of a packed byte.
func (d Digit) Of(packed byte) int8 {
	left, ok := d.Shift(int(packed >> 4))
	if !ok {
		return 0
	}
	return int8((int(FloatMantissas[packed&15])<<(left+4) + 8) >> 4)
}
