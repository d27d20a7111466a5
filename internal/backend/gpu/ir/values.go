package ir

import "math/bits"

// value is an operand and the builder that its operations go to.
type value struct {
	b       *Builder
	operand Operand
}

func (v value) apply(op Op, others ...value) value {
	return v.b.compute(v.operand.Type, op, 0, append([]value{v}, others...)...)
}

func (v value) compare(op Op, w value) Bool { return Bool{v.b.compute(Boolean, op, 0, v, w)} }
func (v value) convert(t Type) value        { return v.b.compute(t, Convert, 0, v) }
func (v value) set(w value)                 { v.b.emit(Instruction{Op: Move, Out: operands(v), In: operands(w)}) }

func (v value) as(t Type) value {
	v.operand.Type = t
	return v
}

// Int is 32 bits with a sign, which wrap. Operations named after a verb take a value, and their
// twins (Plus, Times, Mask, Below, Is) a constant.
type Int struct{ value }

// Var returns a variable that starts as x. Only a variable may be Set.
func (x Int) Var() Int { return Int{x.apply(Move)} }

// Set assigns to a variable.
func (x Int) Set(y Int) { x.set(y.value) }

// Integer arithmetic.

func (x Int) Add(y Int) Int { return Int{x.apply(Add, y.value)} }
func (x Int) Sub(y Int) Int { return Int{x.apply(Sub, y.value)} }
func (x Int) Mul(y Int) Int { return Int{x.apply(Mul, y.value)} }
func (x Int) Min(y Int) Int { return Int{x.apply(Min, y.value)} }
func (x Int) Max(y Int) Int { return Int{x.apply(Max, y.value)} }
func (x Int) And(y Int) Int { return Int{x.apply(And, y.value)} }
func (x Int) Or(y Int) Int  { return Int{x.apply(Or, y.value)} }
func (x Int) Xor(y Int) Int { return Int{x.apply(Xor, y.value)} }
func (x Int) Shl(y Int) Int { return Int{x.apply(ShiftLeft, y.value)} }
func (x Int) Shr(y Int) Int { return Int{x.apply(ShiftRight, y.value)} }

func (x Int) Plus(n int) Int  { return x.Add(x.b.Int(n)) }
func (x Int) Times(n int) Int { return x.Mul(x.b.Int(n)) }
func (x Int) Mask(n int) Int  { return x.And(x.b.Int(n)) }

// Over divides x, which must not be negative. It multiplies instead, since assemblers do not always.
func (x Int) Over(n int) Int {
	shift := bits.Len(uint(n - 1))
	if n&(n-1) == 0 {
		return x.Shift(-shift)
	}
	return Int{x.apply(MulHigh, x.b.Int(1<<(31+shift)/n+1).value)}.Shift(1 - shift)
}

// Mod is the remainder of Over.
func (x Int) Mod(n int) Int {
	if n&(n-1) == 0 {
		return x.Mask(n - 1)
	}
	return x.Sub(x.Over(n).Times(n))
}

// Shift shifts left by n bits, or right with zeros if n is negative.
func (x Int) Shift(n int) Int {
	if n < 0 {
		return x.Shr(x.b.Int(-n))
	}
	return x.Shl(x.b.Int(n))
}

// Field returns some bits from the given one up.
func (x Int) Field(low, width int) Int { return x.Shift(-low).Mask(1<<width - 1) }

// Permute gives byte i the byte of x (0 to 3) or of y (4 to 7) that nibble i of selector names.
func (x Int) Permute(y, selector Int) Int { return Int{x.apply(Permute, y.value, selector.value)} }

// Comparisons.

func (x Int) Less(y Int) Bool   { return x.compare(Less, y.value) }
func (x Int) AtMost(y Int) Bool { return x.compare(LessEqual, y.value) }
func (x Int) Equal(y Int) Bool  { return x.compare(Equal, y.value) }
func (x Int) Below(n int) Bool  { return x.Less(x.b.Int(n)) }
func (x Int) Is(n int) Bool     { return x.Equal(x.b.Int(n)) }

// AsFloat reads the same bits as a float.
func (x Int) AsFloat() Float { return Float{x.as(Float32)} }

// Float converts the number.
func (x Int) Float() Float { return Float{x.convert(Float32)} }

// Widen returns the float16 in the low (0) or the high (1) half.
func (x Int) Widen(half int) Float { return Float{x.b.compute(Float32, Widen, half, x.value)} }

// WarpSum returns the sum over the warp.
func (x Int) WarpSum() Int { return Int{x.apply(WarpSum)} }

// WarpMax returns the largest in the warp.
func (x Int) WarpMax() Int { return Int{x.apply(WarpMax)} }

// Float is a float32.
type Float struct{ value }

// Var returns a variable that starts as x.
func (x Float) Var() Float { return Float{x.apply(Move)} }

// Set assigns to a variable.
func (x Float) Set(y Float) { x.set(y.value) }

// Float arithmetic, as for Int.

func (x Float) Add(y Float) Float     { return Float{x.apply(Add, y.value)} }
func (x Float) Sub(y Float) Float     { return Float{x.apply(Sub, y.value)} }
func (x Float) Mul(y Float) Float     { return Float{x.apply(Mul, y.value)} }
func (x Float) Div(y Float) Float     { return Float{x.apply(Div, y.value)} }
func (x Float) Sqrt() Float           { return Float{x.apply(Sqrt)} }
func (x Float) Plus(n float32) Float  { return x.Add(x.b.Float(n)) }
func (x Float) Times(n float32) Float { return x.Mul(x.b.Float(n)) }
func (x Float) Less(y Float) Bool     { return x.compare(Less, y.value) }
func (x Float) Below(n float32) Bool  { return x.Less(x.b.Float(n)) }
func (x Float) Above(n float32) Bool  { return x.b.Float(n).Less(x) }

// FMA is x·y + z, rounded once.
func (x Float) FMA(y, z Float) Float { return Float{x.apply(FMA, y.value, z.value)} }

// Bits reads the same bits as an integer.
func (x Float) Bits() Int { return Int{x.as(Int32)} }

// Round returns the nearest integer, the even one on a tie.
func (x Float) Round() Int { return Int{x.convert(Int32)} }

// Double widens x.
func (x Float) Double() Double { return Double{x.convert(Float64)} }

// Narrow returns the bits of the nearest float16.
func (x Float) Narrow() Int { return Int{x.b.compute(Int32, Narrow, 0, x.value)} }

// FromLaneXor returns the x of the thread whose lane differs by the given bits.
func (x Float) FromLaneXor(mask int) Float {
	return Float{x.b.compute(Float32, ShuffleXor, mask, x.value)}
}

// Double is a float64, which most devices compute slowly.
type Double struct{ value }

// Double arithmetic, as for Int.

func (x Double) Add(y Double) Double    { return Double{x.apply(Add, y.value)} }
func (x Double) Sub(y Double) Double    { return Double{x.apply(Sub, y.value)} }
func (x Double) Mul(y Double) Double    { return Double{x.apply(Mul, y.value)} }
func (x Double) Div(y Double) Double    { return Double{x.apply(Div, y.value)} }
func (x Double) Sqrt() Double           { return Double{x.apply(Sqrt)} }
func (x Double) Plus(n float64) Double  { return x.Add(x.b.Double(n)) }
func (x Double) Times(n float64) Double { return x.Mul(x.b.Double(n)) }
func (x Double) Less(y Double) Bool     { return x.compare(Less, y.value) }

// Float narrows x.
func (x Double) Float() Float { return Float{x.convert(Float32)} }

// Bool is a condition. A comparison with NaN is false.
type Bool struct{ value }

// Logic.

func (c Bool) And(d Bool) Bool { return Bool{c.apply(And, d.value)} }
func (c Bool) Or(d Bool) Bool  { return Bool{c.apply(Or, d.value)} }
func (c Bool) Not() Bool       { return Bool{c.apply(Not)} }

// These return x where c holds, and y elsewhere. Both are computed.

func (c Bool) Int(x, y Int) Int          { return Int{x.apply(Select, y.value, c.value)} }
func (c Bool) Float(x, y Float) Float    { return Float{x.apply(Select, y.value, c.value)} }
func (c Bool) Double(x, y Double) Double { return Double{x.apply(Select, y.value, c.value)} }

// Count is 1 where c holds, and 0 elsewhere.
func (c Bool) Count() Int { return c.Int(c.b.Int(1), c.b.Int(0)) }
