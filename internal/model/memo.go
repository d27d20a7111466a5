package model

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// settleTime exceeds a tick of the clock that stamps files. A file changed more recently than this
// could change again and keep its stamps.
const settleTime = 50 * time.Millisecond

// fileState tells one version of a file from another without reading it.
type fileState struct {
	path              string
	size              int64
	inode             uint64
	modified, changed int64 // Unix nanoseconds
}

// settledFiles identifies the weights' files if each was last changed well before t, and else returns nil.
func (c *checkpoint) settledFiles(t time.Time) []fileState {
	var states []fileState
	for _, path := range c.source.Files() {
		path, err := filepath.Abs(path)
		if err != nil {
			return nil
		}
		s, err := statFile(path)
		if err != nil || s.changed > t.Add(-settleTime).UnixNano() {
			return nil
		}
		states = append(states, s)
	}
	return states
}

// memo remembers the digest of some matrices while their files stay the same. It only saves time, so
// every failure is a miss.
type memo struct {
	path  string // empty if nothing can be remembered
	files []fileState
}

func newMemo(cacheDir string, files []fileState, l *loader) memo {
	if cacheDir == "" || files == nil {
		return memo{}
	}
	key := fmt.Appendf(nil, "%d %#v", pieceBytes, files)
	if f, ok := l.format.(folderFormat); ok {
		key = fmt.Append(key, f.tile) // it decides which scale an assembled row gets
	}
	for _, m := range l.mapped() {
		key = fmt.Appendf(key, " %q %d", m.Name, len(m.Data))
	}
	sum := sha256.Sum256(key)
	return memo{filepath.Join(cacheDir, "fingerprints", hex.EncodeToString(sum[:])), files}
}

// record is the digest followed by a checksum, which exposes a torn or misplaced file.
func (m memo) record(content digest) []byte {
	check := sha256.Sum256(append(content[:], filepath.Base(m.path)...))
	return append(content[:], check[:]...)
}

func (m memo) current() bool {
	for _, before := range m.files {
		if now, err := statFile(before.path); err != nil || now != before {
			return false
		}
	}
	return m.path != ""
}

func (m memo) read() (content digest, ok bool) {
	if !m.current() {
		return content, false
	}
	data, err := os.ReadFile(m.path)
	copy(content[:], data)
	return content, err == nil && bytes.Equal(data, m.record(content))
}

func (m memo) write(content digest) {
	if m.current() && os.MkdirAll(filepath.Dir(m.path), 0o700) == nil {
		_ = os.WriteFile(m.path, m.record(content), 0o600)
	}
}
