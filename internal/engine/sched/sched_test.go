package sched

import (
	"slices"
	"testing"
)

func TestShare(t *testing.T) {
	for name, c := range map[string]struct {
		wants, grants []int
		chunk, width  int
		pass          int64
	}{
		"a prompt alone":            {[]int{5000}, []int{256}, 256, 999, 0},
		"the shortest first":        {[]int{5000, 0, 200}, []int{56, 0, 200}, 256, 999, 0},
		"the oldest in its turn":    {[]int{5000, 0, 200}, []int{256, 0, 0}, 256, 999, 3},
		"streams shorten the chunk": {[]int{1, 5000, 1}, []int{1, 64, 1}, 256, 999, 0},
		"streams beyond the chunk":  {[]int{1, 9, 9, 1}, []int{1, 1, 0, 1}, 1, 999, 0},
		"a narrow backend":          {[]int{1, 5000, 1}, []int{1, 14, 1}, 256, 16, 0},
	} {
		grants := slices.Clone(c.wants)
		Sharing{Chunk: c.chunk, Width: c.width, Saturation: 64}.Share(grants, c.wants, c.pass)
		if !slices.Equal(grants, c.grants) {
			t.Errorf("%s: got %v, want %v", name, grants, c.grants)
		}
	}
}

func TestMarks(t *testing.T) {
	needed := []Mark{{Position: 50, Needed: true}, {Position: 300, Needed: true}, {Position: 4000, Needed: true}}
	got := Marks(100, Insert(needed, Mark{Position: 300, Branch: true}), []int{90, 310, 500, 510, 3000})
	want := []Mark{{300, true, true}, {Position: 500}, {Position: 1524}, {Position: 2548}, {Position: 3000}, {4000, true, false}}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
