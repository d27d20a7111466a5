package mem

import (
	"bytes"
	"os"
	"testing"
)

func reserveCells(t *testing.T, count, size int) *Cells {
	c, err := ReserveCells(count, size)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		for range 2 {
			if err := c.Close(); err != nil {
				t.Error(err)
			}
		}
	})
	return c
}

func TestReleaseSparesItsNeighbours(t *testing.T) {
	for _, size := range []int{10, 500_001} {
		c, want := reserveCells(t, 3, size), bytes.Repeat([]byte{7}, size)
		for _, n := range []int{0, 2, 1} {
			copy(c.At(n), want)
		}
		c.Release(1)
		if !bytes.Equal(c.At(0), want) || !bytes.Equal(c.At(2), want) {
			t.Errorf("bytes outside a released cell of %d changed", size)
		}
	}
}

// A system that still knows the content has not got the memory back.
func TestReleasedPagesAreDropped(t *testing.T) {
	size := 2 * os.Getpagesize()
	c := reserveCells(t, 3, size)
	for range 2 { // it can be written again
		copy(c.At(1), bytes.Repeat([]byte{7}, size))
		if c.Release(1); bytes.Contains(c.At(1), []byte{7}) {
			t.Fatal("released pages kept their content")
		}
	}
}
