package backend

import (
	"strings"
	"testing"
)

func TestKernelsWidth(t *testing.T) {
	for name, c := range map[string]struct {
		Kernels
		want int
	}{
		"the smallest, not the first":      {Kernels{Families: [][]int{{128, 16, 16}}}, 16},
		"empty slots do not count":         {Kernels{Families: [][]int{{0, 32, 0}}}, 32},
		"a whole preferred family":         {Kernels{Families: [][]int{{128, 128, 128}, {16, 16, 16}}}, 128},
		"a wider family that lacks a role": {Kernels{Families: [][]int{{128, 0, 128}, {16, 16, 16}}}, 16},
		"the other family":                 {Kernels{Families: [][]int{{0, 0, 0}, {64, 32, 64}}}, 32},
		"a plan that agrees":               {Kernels{Families: [][]int{{128, 16}}, Planned: 16}, 16},
		"only a plan":                      {Kernels{Families: [][]int{{0, 0}}, Planned: 8}, 8},
		"nothing":                          {Kernels{}, 1},
	} {
		if got, err := c.Width(); got.Rows != c.want || err != nil {
			t.Errorf("%s: got %v, %v; want %d", name, got, err, c.want)
		}
	}
	_, err := Kernels{Families: [][]int{{128, 16}}, Planned: 128}.Width()
	if err == nil || !strings.Contains(err.Error(), "128") || !strings.Contains(err.Error(), "16") {
		t.Errorf("a plan that contradicts the kernels: got %v", err)
	}
}
