//go:build unix

package mem

import (
	"bytes"
	"os"
	"testing"
)

// A system that still knows the content has not got the memory back.
func TestReleasedPagesAreDropped(t *testing.T) {
	page := os.Getpagesize()
	r, err := Reserve(4 * page)
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	part := r.Bytes[page : 3*page]
	for range 2 { // it can be written again
		copy(part, bytes.Repeat([]byte{7}, len(part)))
		if r.Release(part); bytes.Contains(part, []byte{7}) {
			t.Fatal("released pages kept their content")
		}
	}
}
