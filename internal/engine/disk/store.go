package disk

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// DefaultCapacity is the default cap on a folder's size.
const DefaultCapacity = 20 << 30

const (
	// readers is enough to hide a disk's latency and to spread the page faults of fresh memory.
	readers = 4
	// piece is how much is summed and moved at a time, so that it is still in the CPU's cache.
	piece = 256 << 10
)

// Options configure a Store.
type Options struct {
	Dir                string
	Fingerprint, Model string
	Capacity           int64    // of the whole folder, other models included
	Sizes              [2]int64 // of a page and a slot; no other payload is accepted
	// FreeDisk returns the bytes that may still be written to the disk that holds a folder.
	FreeDisk func(dir string) (int64, error)
	Log      *slog.Logger
}

// Stats are the folder's size now, and counters since it was opened.
type Stats struct {
	Bytes, Capacity         int64
	BytesWritten, BytesRead int64
	Dropped                 int64 // files found cut or altered
	WriteErrors             int64
}

// Store is one model's view of a folder. Read and Stats may be called at any time; the other
// methods belong to one goroutine.
type Store struct {
	opts    Options
	dir     string // this model's
	failing bool   // a write has failed and been logged, and none has succeeded since
	space

	written, read, dropped, writeErrors atomic.Int64
}

// Open returns a store and the entries that it holds, in rising order of Start. It creates nothing.
func Open(opts Options) (*Store, []Entry) {
	root := Root(opts.Fingerprint, "")
	s := &Store{opts: opts, dir: filepath.Join(opts.Dir, fmt.Sprintf("v%s-%x", formatVersion, root[:8]))}
	s.known = map[string]bool{}
	s.scan()
	own := slices.DeleteFunc(slices.Clone(s.oldest), func(f file) bool { return f.dir != s.dir || f.temporary() })
	entries := make([]Entry, len(own))
	inParallel(len(own), func(i int) {
		var err error
		entries[i], err = s.describe(&own[i])
		s.dropIfDamaged(own[i].path(), err)
	})
	for i, f := range own {
		if entries[i].Tokens != nil {
			s.known[f.name] = true
		}
	}
	entries = slices.DeleteFunc(entries, func(e Entry) bool { return e.Tokens == nil })
	slices.SortStableFunc(entries, func(a, b Entry) int { return a.Start - b.Start })
	return s, entries
}

func (s *Store) describe(f *file) (Entry, error) {
	in, h, err := openEntry(f.path())
	if err != nil {
		return Entry{}, err
	}
	_ = in.Close()
	e, err := h.parse(s.opts.Sizes)
	switch {
	case err != nil || e.fileName() != f.name:
		return Entry{}, errHeader
	case f.size != int64(headerSize)+s.opts.Sizes[e.Kind]:
		return Entry{}, errSize
	}
	e.Used = f.used
	return e, nil
}

func openEntry(path string) (*os.File, header, error) {
	var h header
	in, err := os.Open(path)
	if err != nil {
		return nil, h, err
	}
	if _, err := io.ReadFull(in, h[:]); err != nil {
		_ = in.Close()
		return nil, h, errSize
	}
	return in, h, nil
}

// Read fills the payload that lend gives for each entry, and reports which succeeded. A cut or altered file
// is logged and removed.
func (s *Store) Read(entries []Entry, lend func(i int, fill func(payload []byte) error) error) []bool {
	ok := make([]bool, len(entries))
	inParallel(len(entries), func(i int) {
		i = len(entries) - 1 - i // a snapshot comes last and takes longest
		path := s.path(&entries[i])
		err := lend(i, func(payload []byte) error { return s.readOne(path, &entries[i], payload) })
		s.dropIfDamaged(path, err)
		ok[i] = err == nil
	})
	return ok
}

func (s *Store) readOne(path string, e *Entry, payload []byte) error {
	in, h, err := openEntry(path)
	if err != nil {
		return err
	}
	defer func() { _ = in.Close() }()
	if !h.describes(e, int64(len(payload))) {
		return errHeader
	}
	sum := h.sum()
	for part := range slices.Chunk(payload, piece) {
		if _, err := io.ReadFull(in, part); err != nil {
			return errSize
		}
		sum = crc32.Update(sum, castagnoli, part)
	}
	if extra, _ := in.Read(make([]byte, 1)); extra > 0 {
		return errSize
	}
	if sum != binary.LittleEndian.Uint32(h[checksumAt:]) {
		return errChecksum
	}
	s.read.Add(int64(headerSize + len(payload)))
	return nil
}

func (s *Store) dropIfDamaged(path string, err error) {
	if errors.Is(err, errHeader) || errors.Is(err, errSize) || errors.Is(err, errChecksum) {
		s.opts.Log.Warn("dropped a damaged cache file", "file", path, "cause", err)
		s.dropped.Add(1)
		s.remove(path)
	}
}

// Write stores a payload, removing the least recently used files to make room. It reports whether
// it did; the first of a run of failures is logged.
func (s *Store) Write(e *Entry, payload []byte) bool {
	err := s.write(e, payload)
	switch {
	case err == nil:
		s.failing = false
	case !errors.Is(err, errOlderThanAll):
		if !s.failing {
			s.opts.Log.Warn("cannot write to the disk cache, which costs only hits", "cause", err)
		}
		s.failing = true
		s.writeErrors.Add(1)
	}
	return err == nil
}

func (s *Store) write(e *Entry, payload []byte) error {
	size := int64(headerSize + len(payload))
	if err := s.prepareDir(); err != nil {
		return err
	}
	if err := s.makeRoom(size, e.Stamp()); err != nil {
		return err
	}
	out, err := os.CreateTemp(s.dir, tempPrefix)
	if err != nil {
		return err
	}
	// There is no fsync: a file that a power cut tears fails its checksum.
	err = errors.Join(writeEntry(out, e, payload), out.Close(), os.Chtimes(out.Name(), e.Stamp(), e.Stamp()))
	if err == nil {
		s.remove(s.path(e)) // another server may have written it
		err = os.Rename(out.Name(), s.path(e))
	}
	if err != nil {
		_ = os.Remove(out.Name())
		return err
	}
	s.added(size)
	s.known[e.fileName()] = true
	s.written.Add(size)
	return nil
}

func writeEntry(out *os.File, e *Entry, payload []byte) error {
	h := e.header(int64(len(payload)))
	binary.LittleEndian.PutUint32(h[checksumAt:], crc32.Update(h.sum(), castagnoli, payload))
	if _, err := out.Write(h[:]); err != nil {
		return err
	}
	_, err := out.Write(payload)
	return err
}

// prepareDir runs before each write, since the cache may be cleared under a running server.
func (s *Store) prepareDir() error {
	label := filepath.Join(s.dir, labelFile)
	if _, err := os.Stat(label); err == nil {
		return nil
	}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	return os.WriteFile(label, []byte(s.opts.Fingerprint+"\n"+s.opts.Model+"\n"), 0o600)
}

// Touch records that an entry was used.
func (s *Store) Touch(e *Entry) {
	if err := os.Chtimes(s.path(e), e.Stamp(), e.Stamp()); errors.Is(err, fs.ErrNotExist) {
		s.lose(e.fileName())
	}
}

// Remove deletes an entry.
func (s *Store) Remove(e *Entry) {
	s.remove(s.path(e))
	delete(s.known, e.fileName())
}

// Gone returns the entries that have aged out or been found missing since the last call.
func (s *Store) Gone() []Key {
	gone := s.gone
	s.gone = nil
	return gone
}

// Stats returns the figures of this moment.
func (s *Store) Stats() Stats {
	return Stats{
		Bytes: s.bytes.Load(), Capacity: s.opts.Capacity, BytesWritten: s.written.Load(), BytesRead: s.read.Load(),
		Dropped: s.dropped.Load(), WriteErrors: s.writeErrors.Load(),
	}
}

func (s *Store) path(e *Entry) string { return filepath.Join(s.dir, e.fileName()) }

func inParallel(n int, do func(i int)) {
	var group errgroup.Group
	group.SetLimit(readers)
	for i := range n {
		group.Go(func() error {
			do(i)
			return nil
		})
	}
	_ = group.Wait() // each task records its own failure
}
