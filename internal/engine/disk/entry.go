// Package disk keeps pages and snapshots in files, one each, named by a hash of the model, the salt
// and every token up to their end. Nothing read from a file is used before its checksum holds, so a
// fault of the disk, or another process in the folder, can cost only hits.
package disk

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"time"

	"github.com/idem-llm/idem/internal/backend"
)

// Key names a prefix of tokens under one model and salt, and a kind of state.
type Key [sha256.Size]byte

// Root returns the key of the empty prefix.
func Root(fingerprint, salt string) Key {
	model := sha256.Sum256([]byte(fingerprint))
	return sha256.Sum256(append(model[:], salt...))
}

// Entry describes a page or snapshot that ends after Tokens.
type Entry struct {
	Kind   backend.Kind
	Parent Key     // a root, or the key of the full page before Start
	Start  int     // a multiple of backend.PageTokens
	Tokens []int32 // from 1 to backend.PageTokens
	Used   time.Time
}

// Key returns the entry's name.
func (e *Entry) Key() Key {
	var identity [identitySize]byte
	e.putIdentity(identity[:])
	return sha256.Sum256(identity[:])
}

func (e *Entry) fileName() string {
	key := e.Key()
	return hex.EncodeToString(key[:]) + suffixes[e.Kind]
}

func keyOf(fileName string) (k Key) {
	_, _ = hex.Decode(k[:], []byte(fileName[:2*len(k)])) // it was made from a key
	return k
}

// Stamp is the file's modification time. Of entries used together, the later in the sequence
// look older and so go first, since they are useless without the earlier.
func (e *Entry) Stamp() time.Time {
	return e.Used.Add(-time.Duration(e.Start+len(e.Tokens)) * 16 * time.Nanosecond)
}

// The layout of a header. Numbers are little-endian.
const (
	formatVersion = "1"
	magic         = "idemkv" + formatVersion + "\n"

	identitySize = 8 + sha256.Size + 4*backend.PageTokens // kind, count, 2 zeros, start, parent, tokens
	sizeAt       = len(magic) + identitySize
	checksumAt   = sizeAt + 8
	headerSize   = checksumAt + 4
)

var (
	suffixes   = [...]string{backend.Page: ".page", backend.Slot: ".snap"}
	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	errHeader   = errors.New("its header is altered")
	errSize     = errors.New("it has the wrong size")
	errChecksum = errors.New("its checksum does not hold")
)

type header [headerSize]byte

func (e *Entry) putIdentity(b []byte) {
	b[0], b[1] = byte(e.Kind), byte(len(e.Tokens))
	binary.LittleEndian.PutUint32(b[4:], uint32(e.Start))
	copy(b[8:], e.Parent[:])
	for i, token := range e.Tokens {
		binary.LittleEndian.PutUint32(b[8+sha256.Size+4*i:], uint32(token))
	}
}

// header returns all of a header but the checksum.
func (e *Entry) header(size int64) (h header) {
	copy(h[:], magic)
	e.putIdentity(h[len(magic):])
	binary.LittleEndian.PutUint64(h[sizeAt:], uint64(size))
	return h
}

// sum starts the checksum, which runs on over the payload.
func (h *header) sum() uint32 { return crc32.Checksum(h[:checksumAt], castagnoli) }

func (h *header) describes(e *Entry, size int64) bool {
	want := e.header(size)
	return string(h[:checksumAt]) == string(want[:checksumAt])
}

// parse accepts only a header that this version would write for a payload of its kind's size.
func (h *header) parse(sizes [2]int64) (Entry, error) {
	b := h[len(magic):]
	e := Entry{Kind: backend.Kind(b[0]), Parent: Key(b[8:]), Start: int(int32(binary.LittleEndian.Uint32(b[4:])))}
	count := int(b[1])
	if e.Kind > backend.Slot || count < 1 || count > backend.PageTokens || e.Start < 0 || e.Start%backend.PageTokens != 0 {
		return Entry{}, errHeader
	}
	e.Tokens = make([]int32, count)
	for i := range e.Tokens {
		e.Tokens[i] = int32(binary.LittleEndian.Uint32(b[8+sha256.Size+4*i:]))
	}
	if !h.describes(&e, sizes[e.Kind]) {
		return Entry{}, errHeader
	}
	return e, nil
}
