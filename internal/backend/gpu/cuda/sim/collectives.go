package sim

import "strings"

// The instructions that a whole warp takes part in. Only full masks and whole warps are known.
var collectives = map[string]operation{
	"shfl.sync.bfly.b32": {"wwwww", butterfly},
	"redux.sync.add.s32": reduction(func(x, y int32) int32 { return x + y }),
	"redux.sync.max.s32": reduction(func(x, y int32) int32 { return max(x, y) }),

	"mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32": matrixProduct(16, spread),
	"mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32": matrixProduct(32, spread),
	"mma.sync.aligned.m16n8k32.row.col.s32.s8.u8.s32": matrixProduct(32, spreadUnsigned),
}

func (w *warp) requireConstant(in *instruction, operand int, want uint32) {
	if got := w.words[in.operands[operand]][0]; got != want {
		fail("operand %d is %#x, where only %#x is known", operand, got, want)
	}
}

func butterfly(w *warp, in *instruction) {
	w.requireAll()
	w.requireConstant(in, 3, lanes-1)
	w.requireConstant(in, 4, allLanes)
	x := w.words[in.operands[1]]
	for lane, y := range w.words[in.operands[2]] {
		w.words[in.operands[0]][lane] = x[(uint32(lane)^y)%lanes]
	}
}

func reduction(combine func(x, y int32) int32) operation {
	return operation{"www", func(w *warp, in *instruction) {
		w.requireAll()
		w.requireConstant(in, 2, allLanes)
		x := &w.words[in.operands[1]]
		all := int32(x[0])
		for _, y := range x[1:] {
			all = combine(all, int32(y))
		}
		broadcast(&w.words[in.operands[0]], uint32(all))
	}}
}

// matrixProduct is D = A·B + C. A lane's group is lane/4, and its place in that lane%4. Its element i of A is in
// the group's row, 8 further down if i/4 is odd, at column 4·place + i%4, 16 further on from i = 8. Its element i of
// B is in the group's column, at row 4·place + i%4, 16 further on from i = 4. Its element i of C and D is in the
// group's row, 8 further down from i = 2, at column 2·place + i%2.
func matrixProduct(depth int, spreadB func([]int32, uint32)) operation {
	aWords, bWords := depth/8, depth/16
	return operation{strings.Repeat("w", 4+aWords+bWords+4), func(w *warp, in *instruction) {
		w.requireAll()
		var a [16][32]int32
		var b [8][32]int32
		for lane := range lanes {
			group, place := lane/4, lane%4
			for n := range aWords {
				spread(a[group+n%2*8][4*place+n/2*16:], w.words[in.operands[4+n]][lane])
			}
			for n := range bWords {
				spreadB(b[group][4*place+n*16:], w.words[in.operands[4+aWords+n]][lane])
			}
		}
		for lane := range lanes {
			for i := range 4 {
				row, column := &a[lane/4+i/2*8], &b[lane%4*2+i%2]
				sum := int32(w.words[in.operands[4+aWords+bWords+i]][lane])
				for k := 0; k < depth && k < len(row)-3; k += 4 {
					sum += row[k]*column[k] + row[k+1]*column[k+1] + row[k+2]*column[k+2] + row[k+3]*column[k+3]
				}
				w.words[in.operands[i]][lane] = uint32(sum)
			}
		}
	}}
}

func spreadUnsigned(to []int32, word uint32) {
	to[3], to[2], to[1], to[0] = int32(word>>24), int32(word>>16&0xff), int32(word>>8&0xff), int32(word&0xff)
}

func spread(to []int32, word uint32) {
	to[3], to[2], to[1], to[0] = int32(int8(word>>24)), int32(int8(word>>16)), int32(int8(word>>8)), int32(int8(word))
}
