package kernel

// Read reads a buffer once and does nothing else, which measures the device's memory.
type Read struct {
	Data  *Buffer
	Units int // of ReadUnit bytes
}

// ReadUnit is what one group of Read reads, in bytes.
const ReadUnit = readThreads * readLoads * 16

const readThreads, readLoads = 256, 16

// Grid implements Spec.
func (k Read) Grid(Shape) [3]int { return [3]int{k.Units, 1, 1} }

func (k Read) describe(b *builder) {
	b.start(readThreads)
	own, sum := b.buffers[k.Data].At(b.Group(0), ReadUnit).At(b.thread, 16), b.Int(0)
	for i := range readLoads {
		for _, word := range own.Plus(i * 16 * readThreads).Ints(4) {
			sum = sum.Xor(word)
		}
	}
	b.If(sum.Is(0x1de31de3), func() { own.SetInts(sum) }) // so that the loads are not dropped
}
