package mem

import (
	"bytes"
	"testing"
)

func TestReleaseSparesItsNeighbours(t *testing.T) {
	r, err := Reserve(1 << 20)
	if err != nil {
		t.Fatal(err)
	}
	want := bytes.Repeat([]byte{7}, len(r.Bytes))
	copy(r.Bytes, want)
	const from, to = 1000, 500_000
	r.Release(r.Bytes[from:to])
	r.Release(r.Bytes[10:20])
	if !bytes.Equal(r.Bytes[:from], want[:from]) || !bytes.Equal(r.Bytes[to:], want[to:]) {
		t.Error("bytes outside the released part changed")
	}
	for range 2 {
		if err := r.Close(); err != nil {
			t.Error(err)
		}
	}
}
