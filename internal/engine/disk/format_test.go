package disk

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
)

// Users keep files like those in testdata/format1, so they are never made again. Another format needs
// another version, and a folder beside that one.
func TestFormat1IsReadAndWrittenAsReleased(t *testing.T) {
	full := Entry{Parent: Root("print of a", "salt"), Tokens: make([]int32, 64)}
	for i := range full.Tokens {
		full.Tokens[i] = int32(4000 * i)
	}
	want := []Entry{full, {Kind: backend.Slot, Parent: full.Key(), Start: 64, Tokens: []int32{1, 248319}}}

	dir := t.TempDir() // since a store removes what it cannot read
	if err := os.CopyFS(dir, os.DirFS(filepath.Join("testdata", "format1"))); err != nil {
		t.Fatal(err)
	}
	released, entries := Open(options(dir, "a", 1<<20))
	if len(entries) != len(want) {
		t.Fatalf("found %d entries, want %d", len(entries), len(want))
	}
	fresh, _ := Open(options(t.TempDir(), "a", 1<<20))
	for i, e := range entries {
		payload, got := bytes.Repeat([]byte("payload of "+e.Kind.String()), 20)[:sizes[e.Kind]], make([]byte, sizes[e.Kind])
		want[i].Used = e.Used
		if !reflect.DeepEqual(e, want[i]) || !released.Read(want[i:i+1], into(got))[0] || !bytes.Equal(got, payload) {
			t.Errorf("got %+v with %q", e, got)
		}
		fresh.Write(&e, payload)
		old, _ := os.ReadFile(released.path(&e))
		if written, err := os.ReadFile(fresh.path(&e)); err != nil || !bytes.Equal(written, old) {
			t.Errorf("a %v is now written differently (%v)", e.Kind, err)
		}
	}
}
