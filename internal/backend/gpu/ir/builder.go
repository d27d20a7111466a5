package ir

import (
	"math"
	"slices"
)

// Builder writes a kernel. Go's own loops and branches run as it is written, and so unroll and specialise it.
type Builder struct {
	kernel Kernel
	code   *[]Instruction
}

// Build returns the kernel that describe writes.
func Build(describe func(*Builder)) *Kernel {
	b := &Builder{}
	b.code = &b.kernel.Body
	describe(b)
	return &b.kernel
}

func (b *Builder) emit(i Instruction) { *b.code = append(*b.code, i) }

func (b *Builder) register(t Type) value {
	b.kernel.Registers = append(b.kernel.Registers, t)
	return value{b, Operand{Type: t, Register: len(b.kernel.Registers)}}
}

func (b *Builder) compute(t Type, op Op, n int, in ...value) value {
	out := b.register(t)
	b.emit(Instruction{Op: op, N: n, Out: operands(out), In: operands(in...)})
	return out
}

func operands(values ...value) []Operand {
	list := make([]Operand, len(values))
	for i, v := range values {
		list[i] = v.operand
	}
	return list
}

// Int returns a constant, of which the low 32 bits count.
func (b *Builder) Int(n int) Int { return Int{value{b, Operand{Type: Int32, Bits: uint64(uint32(n))}}} }

// Float returns a constant.
func (b *Builder) Float(x float32) Float { return b.Int(int(math.Float32bits(x))).AsFloat() }

// Double returns a constant.
func (b *Builder) Double(x float64) Double {
	return Double{value{b, Operand{Type: Float64, Bits: math.Float64bits(x)}}}
}

func (b *Builder) param(t Type) value {
	b.kernel.Params = append(b.kernel.Params, t)
	return b.compute(t, Param, len(b.kernel.Params)-1)
}

// PointerParam declares the next parameter.
func (b *Builder) PointerParam() Ptr { return Ptr{base: b.param(Address)} }

// IntParam declares the next parameter.
func (b *Builder) IntParam() Int { return Int{b.param(Int32)} }

// Threads sets the size of a group, which is whole warps, and returns the thread's number in it.
func (b *Builder) Threads(n int) Int {
	b.kernel.Threads = n
	return Int{b.compute(Int32, ThreadID, 0)}
}

// Group returns the group's place along one of the grid's three axes.
func (b *Builder) Group(axis int) Int { return Int{b.compute(Int32, GroupID, axis)} }

// Groups returns the length of one of the grid's axes.
func (b *Builder) Groups(axis int) Int { return Int{b.compute(Int32, GroupCount, axis)} }

// Shared sets aside memory for the group, aligned to 16 bytes.
func (b *Builder) Shared(bytes int) Ptr {
	at := b.kernel.SharedBytes
	b.kernel.SharedBytes += (bytes + 15) &^ 15
	return Ptr{base: b.Int(0).value, place: Place{Shared, at}}
}

func (b *Builder) nest(body func()) (code []Instruction) {
	outer := b.code
	b.code = &code
	body()
	b.code = outer
	return code
}

// Hoist writes some code before the outermost loop or branch that is being written. It may use only values from there.
func (b *Builder) Hoist(code func()) {
	inner := b.code
	b.code = &b.kernel.Body
	code()
	b.code = inner
}

// If runs then in the threads where cond holds.
func (b *Builder) If(cond Bool, then func()) {
	b.emit(Instruction{Op: If, In: operands(cond.value), Then: b.nest(then)})
}

// IfElse runs one of two bodies.
func (b *Builder) IfElse(cond Bool, then, otherwise func()) {
	b.If(cond, then)
	b.If(cond.Not(), otherwise)
}

// While repeats body as long as cond holds.
func (b *Builder) While(cond func() Bool, body func()) {
	var holds Bool
	first := b.nest(func() { holds = cond() })
	b.emit(Instruction{Op: While, In: operands(holds.value), First: first, Then: b.nest(body)})
}

// For runs body for from, from+step and so on, below to.
func (b *Builder) For(from, to, step Int, body func(i Int)) {
	i := from.Var()
	b.While(func() Bool { return i.Less(to) }, func() {
		body(i)
		i.Set(i.Add(step))
	})
}

// Unrolled covers the range from from up to to in order, with calls of body for n at a time and then for 1 at a time.
func (b *Builder) Unrolled(from, to Int, n int, body func(first Int, count int)) {
	i := from.Var()
	for _, count := range []int{n, 1}[:min(n, 2)] {
		b.While(func() Bool { return i.Plus(count - 1).Less(to) }, func() {
			body(i, count)
			i.Set(i.Plus(count))
		})
	}
}

// ReturnIf ends the threads where cond holds. They must not be awaited at a barrier by others that go on.
func (b *Builder) ReturnIf(cond Bool) { b.If(cond, func() { b.emit(Instruction{Op: Return}) }) }

// Barrier waits for the whole group, and makes what each thread has written visible to the others.
func (b *Builder) Barrier() { b.emit(Instruction{Op: Barrier}) }

// CopyAsync starts to copy 16 aligned bytes from global to shared memory.
func (b *Builder) CopyAsync(to, from Ptr) {
	b.emit(Instruction{Op: CopyAsync, In: operands(to.base, from.base), Memory: [2]Place{to.place, from.place}})
}

// CommitCopies makes a batch of the copies that the thread has started since the last one.
func (b *Builder) CommitCopies() { b.emit(Instruction{Op: CommitCopies}) }

// AwaitCopies waits for all but the thread's latest few batches. Other threads see them after a Barrier.
func (b *Builder) AwaitCopies(latest int) { b.emit(Instruction{Op: AwaitCopies, N: latest}) }

// MatrixProduct returns start + A·B in integers, where A has 16 rows and B has 8 columns of signed bytes,
// spread over a warp. Each word of b, and each pair of words of a, covers 16 of the depth: one or two such.
//
// With g = lane/4 and t = lane%4, a[2h] and a[2h+1] have A's rows g and g+8, and b[h] has B's column g,
// all at the depths 16h+4t to 16h+4t+3. The results are rows g and g+8, each at the columns 2t and 2t+1.
func (b *Builder) MatrixProduct(a, columns []Int, start Int) [4]Int {
	return b.AddMatrixProduct(a, columns, [4]Int{start, start, start, start}, false)
}

// AddMatrixProduct is MatrixProduct with a start for each result. B's bytes may be without sign.
func (b *Builder) AddMatrixProduct(a, columns []Int, starts [4]Int, unsigned bool) (sums [4]Int) {
	i := Instruction{Op: MatrixProduct, N: 16 * len(columns)}
	if unsigned {
		i.Element = Uint8
	}
	for _, v := range slices.Concat(a, columns, starts[:]) {
		i.In = append(i.In, v.operand)
	}
	for n := range sums {
		sums[n] = Int{b.register(Int32)}
		i.Out = append(i.Out, sums[n].operand)
	}
	b.emit(i)
	return sums
}
