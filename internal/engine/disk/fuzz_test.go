package disk

import (
	"bytes"
	"os"
	"testing"
)

// FuzzFile puts any bytes under an entry's name. They are read only if they are the file that was written.
func FuzzFile(f *testing.F) {
	opts, entry, payload := options(f.TempDir(), "a", 1<<20), page(1, 1), bytes.Repeat([]byte{7}, int(sizes[0]))
	writer, _ := Open(opts)
	writer.Write(entry, payload)
	path := writer.path(entry)
	whole, err := os.ReadFile(path)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(whole)
	f.Add(whole[:len(whole)-1])
	f.Fuzz(func(t *testing.T, data []byte) {
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		store, entries := Open(opts)
		got := make([]byte, len(payload))
		read := len(entries) == 1 && store.Read(entries, into(got))[0]
		_, err := os.Stat(path)
		if read != bytes.Equal(data, whole) || read && !bytes.Equal(got, payload) || read != (err == nil) {
			t.Errorf("read: %t; the file afterwards: %v", read, err)
		}
	})
}
