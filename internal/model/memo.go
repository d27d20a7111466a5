package model

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/idem-llm/idem/internal/backend"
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

// statFiles returns nil if any file cannot be identified.
func statFiles(paths []string) []fileState {
	states := make([]fileState, len(paths))
	for i, path := range paths {
		path, err := filepath.Abs(path)
		if err != nil {
			return nil
		}
		if states[i], err = statFile(path); err != nil {
			return nil
		}
	}
	return states
}

// settledBefore returns the states if every file was last changed well before t, and else nil.
func settledBefore(states []fileState, t time.Time) []fileState {
	for _, s := range states {
		if s.changed > t.Add(-settleTime).UnixNano() {
			return nil
		}
	}
	return states
}

// memo remembers the digest of some matrices while their files stay the same. It only saves time, so
// every failure is a miss.
type memo struct {
	path  string // empty if nothing can be remembered
	files []fileState
}

func newMemo(cacheDir string, files []fileState, matrices []*backend.Matrix) memo {
	if cacheDir == "" || files == nil {
		return memo{}
	}
	key := fmt.Appendf(nil, "%d %#v", pieceBytes, files)
	for _, m := range matrices {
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
