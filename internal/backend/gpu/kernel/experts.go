package kernel

import "github.com/idem-llm/idem/internal/backend/gpu/ir"

// Groups is a pass's choices sorted by expert, so that each expert's weights are read once. A choice is one
// place in one row's route: row·Top + place. A group is up to Rows choices of one expert.
type Groups struct {
	Choices *Buffer // of int32
	Records *Buffer // of GroupBytes each: the number of groups, and then each one's expert, first choice and length
	Count   int     // of experts
	Top     int
	Rows    int
}

// GroupBytes is the size of one of Groups.Records.
const GroupBytes = 16

// Sized returns g with groups of the size that an expert's share of so many rows seldom exceeds.
func (g Groups) Sized(rows int) Groups {
	g.Rows = productRows
	for g.Rows < 64 && g.Rows < rows && 2*g.Rows*g.Count < 3*rows*g.Top {
		g.Rows *= 2
	}
	return g
}

// Most bounds the number of groups.
func (g Groups) Most(rows int) int { return min(rows*g.Top, g.Count+rows*g.Top/g.Rows) }

// group ends the threads if the pass has no such group.
func (g Groups) group(b *builder, n ir.Int) (expert, first, rows ir.Int) {
	records := b.constant(g.Records)
	b.ReturnIf(records.Int().AtMost(n))
	words := records.At(n, GroupBytes).Plus(GroupBytes).Ints(4)
	return words[0], words[1], words[2]
}

// Sort fills in Groups from routes. The order within an expert varies from run to run, and changes no result.
type Sort struct {
	Pass   Pass
	Extent Extent
	Routes Value
	Groups Groups
}

// Sized returns k with the groups that Products.Tiled expects for a shape.
func (k Sort) Sized(s Shape) Sort {
	k.Groups = k.Groups.Sized(k.Extent.bound(s))
	return k
}

// Grid implements Spec.
func (k Sort) Grid(s Shape) [3]int { return [3]int{min(k.Extent.bound(s), 1), 1, 1} }

func (k Sort) describe(b *builder) {
	g := k.Groups
	b.start(warpsFor(g.Count, 512))
	// An expert's tally counts its choices, and later says where the next one goes. Two more count all choices and groups.
	tallies := b.Shared(4 * (g.Count + 2))
	allChoices, allGroups := tallies.Plus(4*g.Count), tallies.Plus(4*g.Count+4)
	eachChoice := func(body func(choice, before ir.Int)) {
		b.strided(b.rowCount(k.Pass, k.Extent).Times(g.Top), func(choice ir.Int) {
			expert := b.row(k.Routes, choice.Over(g.Top)).ReadOnly().At(choice.Mod(g.Top), 4).Float().Round()
			body(choice, tallies.At(expert, 4).AtomicAdd(b.Int(1)))
		})
	}
	b.strided(b.Int(g.Count+2), func(i ir.Int) { tallies.At(i, 4).SetInts(b.Int(0)) })
	b.Barrier()
	eachChoice(func(_, _ ir.Int) {})
	b.Barrier()
	b.strided(b.Int(g.Count), func(expert ir.Int) {
		count := tallies.At(expert, 4).Int()
		b.If(count.Is(0).Not(), func() {
			first, group := allChoices.AtomicAdd(count), allGroups.AtomicAdd(count.Plus(g.Rows-1).Over(g.Rows))
			tallies.At(expert, 4).SetInts(first)
			b.For(b.Int(0), count, b.Int(g.Rows), func(done ir.Int) {
				record := b.buffers[g.Records].At(group.Add(done.Over(g.Rows)), GroupBytes).Plus(GroupBytes)
				record.SetInts(expert, first.Add(done), count.Sub(done).Min(b.Int(g.Rows)), expert)
			})
		})
	})
	b.Barrier()
	b.If(b.thread.Is(0), func() { b.buffers[g.Records].SetInts(allGroups.Int()) })
	eachChoice(func(choice, place ir.Int) { b.buffers[g.Choices].At(place, 4).SetInts(choice) })
}
