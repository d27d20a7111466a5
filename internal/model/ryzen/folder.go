package ryzen

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/idem-llm/idem/internal/base/textfile"
)

// folder is the path of a pack. Every file of a pack is reached through it.
type folder string

var errOutside = errors.New("the path leaves the pack")

// names lists the entries of a subfolder that match a pattern, sorted.
func (d folder) names(sub, pattern string) (names []string) {
	entries, _ := os.ReadDir(filepath.Join(string(d), sub)) // what cannot be listed is absent
	for _, entry := range entries {
		if ok, _ := filepath.Match(pattern, entry.Name()); ok {
			names = append(names, filepath.Join(sub, entry.Name()))
		}
	}
	return names
}

func (d folder) has(pattern string) bool { return d.names(".", pattern) != nil }

// path resolves the name of a plain file. A link may lead out of the pack only as those in the Hugging
// Face cache do, from a repository's snapshot to its blobs.
func (d folder) path(name string) (string, error) {
	if !filepath.IsLocal(name) {
		return "", errOutside
	}
	root, err := resolve(string(d))
	if err != nil {
		return "", err
	}
	path, err := resolve(filepath.Join(root, name))
	if err != nil {
		return "", err
	}
	parent := filepath.Dir(path)
	cached := filepath.Base(parent) == "blobs" && within(filepath.Join(filepath.Dir(parent), "snapshots"), root)
	if !within(root, path) && !cached {
		return "", errOutside
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return "", errors.New("it is not a plain file")
	}
	return path, nil
}

func within(dir, path string) bool {
	rest, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(rest)
}

func resolve(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	return path, err
}

// text returns nil for a file that is absent, which a broken link is not.
func (d folder) text(name string) ([]byte, error) {
	if _, err := os.Lstat(filepath.Join(string(d), name)); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	path, err := d.path(name)
	if err != nil {
		return nil, err
	}
	return textfile.ReadFile(path)
}

// blob is a large file that is read in pieces, so that none of it stays in memory. It keeps the first
// failure, and reads as zeros from then on.
type blob struct {
	name     string
	file     *os.File
	size     int
	modified time.Time
	err      error
}

func (d folder) open(name string) (*blob, error) {
	path, err := d.path(name)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	b := &blob{name: name, file: file, size: int(info.Size()), modified: info.ModTime()}
	if err := textfile.Diagnose(b.bytes(0, min(b.size, 256))); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return b, nil
}

// check returns the first failure. A write since the file was opened is one.
func (b *blob) check() error {
	if info, err := b.file.Stat(); b.err == nil && err == nil && !info.ModTime().Equal(b.modified) {
		b.err = fmt.Errorf("%s: the file was changed while in use", b.name)
	}
	return b.err
}

func (b *blob) holds(offset, size int) bool { return offset+size <= b.size }

func (b *blob) read(dst []byte, offset int) []byte {
	if b.err == nil {
		if _, err := b.file.ReadAt(dst, int64(offset)); err != nil {
			b.err = fmt.Errorf("%s: cannot read %d bytes at offset %d: %w", b.name, len(dst), offset, err)
		}
	}
	if b.err != nil {
		clear(dst)
	}
	return dst
}

func (b *blob) bytes(offset, size int) []byte { return b.read(make([]byte, size), offset) }

// pieceBytes is how much of a blob is in memory at once.
const pieceBytes = 1 << 20

// pieces yields the bytes from start to end with their offsets. Each piece runs overlap bytes into the next.
func (b *blob) pieces(start, end, overlap int) func(yield func(int, []byte) bool) {
	return func(yield func(int, []byte) bool) {
		buffer := make([]byte, min(pieceBytes+overlap, end-start))
		for at := start; at < end && b.err == nil; at += pieceBytes {
			if !yield(at, b.read(buffer[:min(len(buffer), end-at)], at)) {
				return
			}
		}
	}
}

// firstNonZero returns the offset of the first such byte from start on, or -1.
func (b *blob) firstNonZero(start int) int {
	for at, piece := range b.pieces(start, b.size, 0) {
		if i := indexNonZero(piece); i >= 0 {
			return at + i
		}
	}
	return -1
}

func indexNonZero(data []byte) int {
	for i, b := range data {
		if b != 0 {
			return i
		}
	}
	return -1
}

func tokenOffset(offset int) string { return fmt.Sprintf("offset %d of the Token file", offset) }
