package sim

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/backend/gpu/cuda/ptx"
	"github.com/idem-llm/idem/internal/backend/gpu/ir"
)

const bufferWords = 1024

// play runs a kernel of 64 threads on one buffer, which starts with some words, and returns what that holds then.
func play(t *testing.T, start []uint32, describe func(b *ir.Builder, thread ir.Int, buffer ir.Ptr)) ([]uint32, error) {
	t.Helper()
	k := ir.Build(func(b *ir.Builder) { describe(b, b.Threads(2*lanes), b.PointerParam()) })
	m, err := parse(ptx.Emit(k))
	if err != nil {
		t.Fatal(err)
	}
	var global memory
	address, _ := global.allocate(4 * bufferWords)
	defer func() { _ = global.free(address) }()
	bytes := global.allocations[0]
	for i, word := range start {
		le.PutUint32(bytes[4*i:], ^word)
	}
	err = (&launch{module: m, grid: [3]int{2, 1, 1}, threads: k.Threads, sharedBytes: k.SharedBytes, arguments: []uint64{address}}).run(&global)
	words := make([]uint32, bufferWords)
	for i := range words {
		words[i] = ^le.Uint32(bytes[4*i:])
	}
	return words, err
}

func TestFaultsAreReported(t *testing.T) {
	type kernel = func(b *ir.Builder, thread ir.Int, buffer ir.Ptr)
	neighbour := func(shared ir.Ptr, thread ir.Int) ir.Ptr { return shared.At(thread.Plus(1).Mod(2*lanes), 16) }
	copied := func(between func(*ir.Builder)) kernel {
		return func(b *ir.Builder, thread ir.Int, buffer ir.Ptr) {
			shared := b.Shared(32 * lanes)
			b.CopyAsync(shared.At(thread, 16), buffer.At(thread, 16))
			b.CommitCopies()
			between(b)
			neighbour(shared, thread).Int()
		}
	}
	written := func(then func(b *ir.Builder, own, neighbours ir.Ptr)) kernel {
		return func(b *ir.Builder, thread ir.Int, buffer ir.Ptr) {
			group := buffer.At(b.Group(0), 32*lanes)
			group.At(thread, 16).SetInts(thread)
			then(b, group.At(thread, 16), neighbour(group, thread))
		}
	}
	for _, c := range []struct {
		want   string
		kernel kernel
	}{
		{"out of bounds", func(_ *ir.Builder, _ ir.Int, buffer ir.Ptr) { buffer.Plus(4 * bufferWords).Int() }},
		{"out of bounds", func(_ *ir.Builder, thread ir.Int, buffer ir.Ptr) { buffer.Plus(-4).SetInts(thread) }},
		{"misaligned", func(_ *ir.Builder, _ ir.Int, buffer ir.Ptr) { buffer.Plus(8).Ints(4) }},
		{"bounds of shared memory", func(b *ir.Builder, thread ir.Int, _ ir.Ptr) { b.Shared(16).At(thread, 4).Int() }},
		{"writes a word that another", func(b *ir.Builder, thread ir.Int, _ ir.Ptr) { b.Shared(16).SetInts(thread) }},
		{"a word that another", func(b *ir.Builder, thread ir.Int, _ ir.Ptr) {
			shared := b.Shared(32 * lanes)
			shared.At(thread, 16).SetInts(thread)
			neighbour(shared, thread).Int()
		}},
		{"writes a word that another", func(b *ir.Builder, thread ir.Int, _ ir.Ptr) {
			shared := b.Shared(32 * lanes)
			shared.At(thread, 16).SetInts(neighbour(shared, thread).Int())
		}},
		{"a copy has yet to fill", copied(func(b *ir.Builder) { b.AwaitCopies(1); b.Barrier() })},
		{"a race", copied(func(b *ir.Builder) { b.AwaitCopies(0) })},
		{"", copied(func(b *ir.Builder) { b.AwaitCopies(0); b.Barrier() })},
		{"race in global memory", written(func(_ *ir.Builder, _, neighbours ir.Ptr) { neighbours.Int() })},
		{"", written(func(b *ir.Builder, own, neighbours ir.Ptr) { own.Int(); b.Barrier(); neighbours.Int() })},
		{"read-only cache", written(func(b *ir.Builder, own, _ ir.Ptr) { b.Barrier(); own.ReadOnly().Int() })},
		{"race in global memory", func(b *ir.Builder, thread ir.Int, buffer ir.Ptr) { buffer.At(thread, 1).SetUint8(b.Group(0)) }},
		{"race in global memory", func(b *ir.Builder, thread ir.Int, buffer ir.Ptr) {
			buffer.At(thread.Times(2).Add(b.Group(0)), 1).SetUint8(thread)
			b.Barrier()
			buffer.At(thread, 2).Uint16()
		}},
		{"take part", func(b *ir.Builder, thread ir.Int, _ ir.Ptr) { b.If(thread.Below(5), func() { thread.WarpSum() }) }},
		{"take part", func(b *ir.Builder, thread ir.Int, _ ir.Ptr) { b.If(thread.Below(5), b.Barrier) }},
		{"one barrier", func(b *ir.Builder, thread ir.Int, _ ir.Ptr) { b.If(thread.Below(lanes), b.Barrier) }},
	} {
		if _, err := play(t, nil, c.kernel); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestUnwrittenMemoryIsPoison(t *testing.T) {
	words, err := play(t, []uint32{0, 0}, func(b *ir.Builder, thread ir.Int, buffer ir.Ptr) {
		shared := b.Shared(16)
		b.If(thread.Is(0), func() {
			buffer.SetInts(shared.Int(), buffer.Plus(64).Int())
			shared.SetInts(thread) // which the next group must not see
		})
	})
	if err != nil || words[0] != allLanes || words[1] != allLanes {
		t.Errorf("%#x, %v", words[:2], err)
	}
}

func TestThreadsThatPartMeetAgain(t *testing.T) {
	words, err := play(t, nil, func(b *ir.Builder, thread ir.Int, buffer ir.Ptr) {
		sum := b.Int(0).Var()
		b.For(b.Int(0), thread.Mod(4), b.Int(1), func(i ir.Int) { b.If(i.Is(1).Not(), func() { sum.Set(sum.Add(i).Plus(1)) }) })
		buffer.At(thread, 8).SetInts(sum, sum.WarpSum())
	})
	for thread := range 2 * lanes {
		if want := []uint32{0, 1, 1, 4}[thread%4]; err != nil || words[2*thread] != want || words[2*thread+1] != 48 {
			t.Fatalf("thread %d has %v; %v", thread, words[2*thread:][:2], err)
		}
	}
}

func TestInstructionsThatMayRoundOtherwiseAreRefused(t *testing.T) {
	for _, opcode := range []string{"add.f32", "mul.f32", "div.approx.f32", "add.rn.ftz.f32"} {
		if _, err := parse(opcode + " %r1, %r2, %r3;\nret;"); err == nil {
			t.Errorf("%s is accepted", opcode)
		}
	}
}

// coordinate evaluates a layout of CUTLASS: the digits of an index in a mixed radix, times their strides.
func coordinate(index int, shape, strides []int) (sum int) {
	for i, size := range shape {
		sum, index = sum+index%size*strides[i], index/size
	}
	return sum
}

// The interpreter follows the PTX manual's words. This places the same fragments by the shapes and strides that
// CUTLASS gives them, from (lane, element) to a matrix in column-major order, since a mistake that the kernels
// shared with the interpreter would pass every other test.
func TestFragmentsLieWhereCUTLASSHasThem(t *testing.T) {
	for _, depth := range []int{16, 32} {
		random := rand.New(rand.NewPCG(uint64(depth), 0))
		start := make([]uint32, 8*lanes) // for each lane: four words of A, and two of B
		for i := range start {
			start[i] = random.Uint32()
		}
		words, err := play(t, start, func(b *ir.Builder, thread ir.Int, buffer ir.Ptr) {
			own := buffer.At(thread.Mod(lanes), 32)
			sums := b.MatrixProduct(own.Ints(4)[:depth/8], own.Plus(16).Ints(2)[:depth/16], b.Int(7).Var())
			buffer.At(thread, 16).Plus(32 * lanes).SetInts(sums[:]...)
		})
		var a [16 * 32]int32
		var b [8 * 32]int32
		for lane := range lanes {
			element := func(first, i int) int32 { return int32(int8(start[8*lane+first+i/4] >> (i % 4 * 8))) }
			for i := range depth / 2 {
				a[coordinate(lane+lanes*i, []int{4, 8, 4, 2, 2}, []int{64, 1, 16, 8, 256})] = element(0, i)
			}
			for i := range depth / 4 {
				b[coordinate(lane+lanes*i, []int{4, 8, 4, 2}, []int{32, 1, 8, 128})] = element(4, i)
			}
		}
		for n := range 4 * lanes {
			at, want := coordinate(n, []int{4, 8, 2, 2}, []int{32, 1, 16, 8}), int32(7)
			for k := range depth {
				want += a[at%16+16*k] * b[at/16+8*k]
			}
			if got := int32(words[8*lanes+n%lanes*4+n/lanes]); err != nil || got != want {
				t.Fatalf("at a depth of %d, lane %d, element %d is %d, want %d; %v", depth, n%lanes, n/lanes, got, want, err)
			}
		}
	}
}

func TestDivisionByAConstant(t *testing.T) {
	for _, n := range []int{1, 2, 3, 7, 10, 48, 641, 17408, 1<<30 + 1} {
		start := make([]uint32, 2*lanes)
		for i := range start { // around multiples of n, up to the largest
			start[i] = uint32(min(max((1<<31-1)>>(i/2)/n*n-i%2, 0), 1<<31-1))
		}
		words, err := play(t, start, func(_ *ir.Builder, thread ir.Int, buffer ir.Ptr) {
			x := buffer.At(thread, 4).Int()
			buffer.At(thread, 8).Plus(8*lanes).SetInts(x.Over(n), x.Mod(n))
		})
		for i, x := range start {
			if got := words[2*lanes+2*i:][:2]; err != nil || got[0] != x/uint32(n) || got[1] != x%uint32(n) {
				t.Fatalf("%d over %d is %v; %v", x, n, got, err)
			}
		}
	}
}
