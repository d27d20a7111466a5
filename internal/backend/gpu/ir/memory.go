package ir

// Ptr is an address in global or shared memory. Its constant part costs no instruction.
type Ptr struct {
	base  value
	place Place
}

// Plus returns the address so many bytes on.
func (p Ptr) Plus(bytes int) Ptr {
	p.place.Offset += bytes
	return p
}

// At returns the address of element i of the given size. In global memory their product may pass 2³².
func (p Ptr) At(i Int, size int) Ptr {
	if p.place.Space == Shared {
		p.base = Int{p.base}.Add(i.Times(size)).value
	} else {
		p.base = p.base.b.compute(Address, Index, size, p.base, i.value)
	}
	return p
}

// ReadOnly promises that no thread of this kernel writes what is read through the result, so loads may pass stores.
func (p Ptr) ReadOnly() Ptr {
	p.place.Space = ReadOnly
	return p
}

// whole returns the address with its constant part added.
func (p Ptr) whole() value {
	if p.place.Offset == 0 {
		return p.base
	}
	return p.At(p.base.b.Int(p.place.Offset), 1).base
}

// Ptr returns p where c holds, and q, which lies in the same space, elsewhere.
func (c Bool) Ptr(p, q Ptr) Ptr {
	return Ptr{p.whole().apply(Select, q.whole(), c.value), Place{Space: p.place.Space}}
}

func (p Ptr) load(element Element, t Type, n int) []value {
	b, values := p.base.b, make([]value, n)
	for i := range values {
		values[i] = b.register(t)
	}
	b.emit(Instruction{Op: Load, Out: operands(values...), In: operands(p.base), Memory: [2]Place{p.place}, Element: element})
	return values
}

func (p Ptr) store(element Element, values ...value) {
	p.base.b.emit(Instruction{Op: Store, In: operands(append([]value{p.base}, values...)...), Memory: [2]Place{p.place}, Element: element})
}

// Ints loads 1, 2 or 4 words, which must be aligned as a whole.
func (p Ptr) Ints(n int) []Int {
	words := make([]Int, n)
	for i, v := range p.load(Word, Int32, n) {
		words[i] = Int{v}
	}
	return words
}

// Floats is Ints for floats.
func (p Ptr) Floats(n int) []Float {
	floats := make([]Float, n)
	for i, word := range p.Ints(n) {
		floats[i] = word.AsFloat()
	}
	return floats
}

// Loads of one element.

func (p Ptr) Int() Int     { return p.Ints(1)[0] }
func (p Ptr) Float() Float { return p.Int().AsFloat() }
func (p Ptr) Uint8() Int   { return Int{p.load(Uint8, Int32, 1)[0]} }
func (p Ptr) Uint16() Int  { return Int{p.load(Uint16, Int32, 1)[0]} }
func (p Ptr) Ptr() Ptr     { return Ptr{base: p.load(Long, Address, 1)[0]} }

// SetInts stores 1, 2 or 4 words, which must be aligned as a whole.
func (p Ptr) SetInts(words ...Int) {
	values := make([]value, len(words))
	for i, word := range words {
		values[i] = word.value
	}
	p.store(Word, values...)
}

// SetFloats is SetInts for floats.
func (p Ptr) SetFloats(floats ...Float) {
	words := make([]Int, len(floats))
	for i, x := range floats {
		words[i] = x.Bits()
	}
	p.SetInts(words...)
}

// Stores of one element.

func (p Ptr) SetUint8(x Int)  { p.store(Uint8, x.value) }
func (p Ptr) SetUint16(x Int) { p.store(Uint16, x.value) }
func (p Ptr) SetPtr(q Ptr)    { p.store(Long, q.whole()) }

// AtomicAdd adds to a word of shared memory, and returns what it held.
func (p Ptr) AtomicAdd(x Int) Int {
	old := x.b.register(Int32)
	x.b.emit(Instruction{Op: AtomicAdd, Out: operands(old), In: operands(p.base, x.value), Memory: [2]Place{p.place}})
	return Int{old}
}

// Prefetch starts to bring a line of global memory into the device's last cache.
func (p Ptr) Prefetch() {
	p.base.b.emit(Instruction{Op: Prefetch, In: operands(p.base), Memory: [2]Place{p.place}})
}
