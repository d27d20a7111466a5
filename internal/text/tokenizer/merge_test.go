package tokenizer

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// Ranks are drawn in any order, so that a merge can reach far back through a piece.
func TestTheStrideChangesNoToken(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const letters = 3
		var merges []merge
		for i, rank := range rapid.SliceOfNDistinct(rapid.Uint32(), 12, 12, rapid.ID).Draw(t, "ranks") {
			part := rapid.Int32Range(0, int32(letters+i/2-1))
			merges = append(merges, merge{pairKey(part.Draw(t, "left"), part.Draw(t, "right")), rank, int32(letters + i)})
		}
		table := newMergeTable(merges)
		m := merger{unmerged: rapid.SliceOfN(rapid.Int32Range(0, letters-1), 200, 200).Draw(t, "piece")}
		want := m.run([]int32{7}, table, len(m.unmerged))
		for stride := 1; stride < 9; stride++ {
			if got := m.run([]int32{7}, table, stride); !slices.Equal(got, want) {
				t.Fatalf("stride %d:\n got %v\nwant %v", stride, got, want)
			}
		}
	})
}

func TestALateMergeUndoesAChainOfEarlierOnes(t *testing.T) {
	const length = 41
	m, merges := merger{}, []merge{}
	for token := range int32(length) { // each pair outranks the one before it
		m.unmerged = append(m.unmerged, token)
		merges = append(merges, merge{pairKey(token, token+1), uint32(length - token), 100 + token})
	}
	want := []int32{0}
	for token := int32(1); token < length; token += 2 {
		want = append(want, 100+token)
	}
	if got := m.run(nil, newMergeTable(merges), 5); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
