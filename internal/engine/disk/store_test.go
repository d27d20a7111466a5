package disk

import (
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/idem-llm/idem/internal/backend"
)

var sizes = [2]int64{100, 200}

const fileSize = int64(headerSize) + 100

func options(dir, model string, capacity int64) Options {
	return Options{
		Dir: dir, Fingerprint: "print of " + model, Model: model, Capacity: capacity, Sizes: sizes,
		FreeDisk: func(string) (int64, error) { return 1 << 40, nil }, Log: slog.New(slog.DiscardHandler),
	}
}

func page(token int32, used int) *Entry {
	return &Entry{Tokens: []int32{token}, Used: time.Unix(1e9+int64(used), 0)}
}

func tokensIn(dir, model string) (tokens []int32) {
	_, entries := Open(options(dir, model, 1))
	for _, e := range entries {
		tokens = append(tokens, e.Tokens...)
	}
	slices.Sort(tokens)
	return tokens
}

func TestTheLeastRecentlyUsedOfAnyModelAgesOut(t *testing.T) {
	dir, payload := t.TempDir(), make([]byte, 100)
	a, _ := Open(options(dir, "a", 3*fileSize))
	a.Write(page(1, 1), payload)
	a.Write(page(2, 2), payload)
	b, _ := Open(options(dir, "b", 3*fileSize))
	b.Write(page(3, 3), payload)
	a.Touch(page(1, 6))
	b.Write(page(4, 4), payload)
	b.Write(page(5, 5), payload)
	if b.Write(page(6, 0), payload) {
		t.Error("an entry displaced more recent ones")
	}
	if got := slices.Concat(tokensIn(dir, "a"), tokensIn(dir, "b")); !slices.Equal(got, []int32{1, 4, 5}) {
		t.Errorf("left %v", got)
	}
	a.Touch(page(2, 7))
	if !slices.Equal(a.Gone(), []Key{page(2, 0).Key()}) || !slices.Equal(b.Gone(), []Key{page(3, 0).Key()}) {
		t.Error("a loss was not reported")
	}
	if s := b.Stats(); s.Bytes != 3*fileSize || s.BytesWritten != 3*fileSize || s.WriteErrors != 0 {
		t.Errorf("%+v", s)
	}
}

func TestWhatAnotherServerDisplacesIsReported(t *testing.T) {
	dir, payload := t.TempDir(), make([]byte, 100)
	first, _ := Open(options(dir, "a", 2*fileSize))
	first.Write(page(1, 1), payload)
	a, _ := Open(options(dir, "a", 2*fileSize))
	a.Write(page(2, 2), payload)
	b, _ := Open(options(dir, "b", 2*fileSize))
	b.Write(page(3, 3), payload)
	b.Write(page(4, 4), payload)
	a.Write(page(5, 5), payload)
	if gone := a.Gone(); len(gone) != 2 || !slices.Contains(gone, page(1, 0).Key()) || !slices.Contains(gone, page(2, 0).Key()) {
		t.Errorf("%d losses were reported, want the entry that it found and the one that it wrote", len(gone))
	}
	a.Write(page(6, 6), payload)
	if a.Gone() != nil {
		t.Error("a loss was reported twice")
	}
}

func TestFilesArePrivateAndOthersAreLeftAlone(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "cache")
	s, _ := Open(options(dir, "a", 1<<20))
	s.Write(page(1, 1), make([]byte, 100))
	s.Write(&Entry{Kind: backend.Slot, Tokens: []int32{1}, Used: time.Now()}, make([]byte, 200))
	for _, path := range []string{dir, s.dir, s.path(page(1, 1))} {
		if info, err := os.Stat(path); err != nil || (runtime.GOOS != "windows" && info.Mode().Perm()&0o077 != 0) {
			t.Errorf("%s: %v, %v", path, info, err)
		}
	}
	foreign := filepath.Join(s.dir, "notes.page")
	if err := os.WriteFile(foreign, []byte("mine"), 0o600); err != nil {
		t.Fatal(err)
	}
	list, err := List(dir)
	if err != nil || len(list) != 1 || list[0] != (Usage{"print of a", "a", 1, 1, 2*fileSize + 100, list[0].LastUsed}) {
		t.Errorf("listed %+v, %v", list, err)
	}
	if freed, err := Clear(dir); err != nil || freed != 2*fileSize+100 || tokensIn(dir, "a") != nil {
		t.Errorf("freed %d, %v", freed, err)
	}
	if _, err := os.Stat(foreign); err != nil {
		t.Error(err)
	}
}

func FuzzHeader(f *testing.F) {
	seed := page(1, 1).header(100)
	f.Add(seed[:])
	f.Fuzz(func(t *testing.T, data []byte) {
		var h header
		copy(h[:], data)
		if e, err := h.parse(sizes); err == nil && (len(e.Tokens) == 0 || !h.describes(&e, sizes[e.Kind])) {
			t.Errorf("accepted %+v", e)
		}
	})
}

// BenchmarkRestore reads 8,000 tokens of a 0.8B hybrid from the system's file cache into fresh memory.
func BenchmarkRestore(b *testing.B) {
	s, _ := Open(options(b.TempDir(), "a", 1<<30))
	var entries []Entry
	size := func(i int) int { return 768<<10 + i/125*(19<<20-768<<10) }
	for i := range 126 {
		entries = append(entries, *page(int32(i), i))
		s.Write(&entries[i], make([]byte, size(i)))
	}
	var kept [][][]byte // so that no memory is reused
	for b.Loop() {
		payloads := make([][]byte, len(entries))
		for i := range payloads {
			payloads[i] = make([]byte, size(i))
		}
		kept = append(kept[max(0, len(kept)-8):], payloads)
		if slices.Contains(s.Read(entries, into(payloads...)), false) {
			b.Fatal("a read failed")
		}
	}
}

func into(payloads ...[]byte) func(int, func([]byte) error) error {
	return func(i int, fill func([]byte) error) error { return fill(payloads[i]) }
}

func TestFilesFromTheFutureAgeOutInTheirOrder(t *testing.T) {
	payload := make([]byte, 100)
	at := func(token int32, fromNow time.Duration) *Entry {
		return &Entry{Tokens: []int32{token}, Used: time.Now().Add(fromNow)}
	}
	for name, restart := range map[string]bool{"found at the start": true, "after the clock is set back": false} {
		dir := t.TempDir()
		s, _ := Open(options(dir, "a", 3*fileSize))
		for token, years := range []time.Duration{2, 1, 3} {
			s.Write(at(int32(token), years*365*24*time.Hour), payload)
		}
		if restart {
			s, _ = Open(options(dir, "a", 3*fileSize))
		}
		s.Write(at(7, -time.Minute), payload)
		s.Write(at(8, 0), payload)
		if got := tokensIn(dir, "a"); !slices.Equal(got, []int32{2, 7, 8}) {
			t.Errorf("%s: left %v", name, got)
		}
	}
}
