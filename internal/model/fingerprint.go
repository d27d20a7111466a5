package model

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/idem-llm/idem/internal/backend"
)

// pieceBytes is the unit of parallel hashing. Changing it changes every fingerprint.
const pieceBytes = 4 << 20

type digest = [sha256.Size]byte

// Fingerprint returns 64 hex digits that change with anything that can change the logits: the numerics
// version, each field of each op, and the content of the weights.
//
// The weights are read once for as long as their files stay the same: their digest is remembered in a
// small file under cacheDir. If that is empty or cannot be written, each call reads them.
func (m *Model) Fingerprint(cacheDir string) string {
	return fingerprint("", m.Plan, m.loader, m.files, cacheDir)
}

// fingerprint covers an earlier fingerprint, a plan, and the content of the matrices that a loader has handed out.
func fingerprint(earlier string, plan *backend.Plan, l *loader, files []fileState, cacheDir string) string {
	h := sha256.New()
	_, _ = h.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(earlier))), earlier...))
	_, _ = h.Write(binary.LittleEndian.AppendUint64(nil, backend.NumericsVersion))
	plan.Encode(h)
	memo := newMemo(cacheDir, files, l)
	content, ok := memo.read()
	if !ok {
		content = hashContent(l.mapped())
		memo.write(content)
	}
	_, _ = h.Write(content[:])
	return hex.EncodeToString(h.Sum(nil))
}

// hashContent hashes the matrices' bytes on every core, and lets go of each piece's pages afterwards.
func hashContent(matrices []*backend.Matrix) digest {
	var pieces []piece
	for _, m := range matrices {
		size := m.Rows * m.Stored.RowBytes(m.Cols)
		for start := 0; start < size; start += pieceBytes {
			pieces = append(pieces, piece{m, start, min(start+pieceBytes, size)})
		}
	}
	sums := make([]byte, len(pieces)*sha256.Size)
	inParallel(len(pieces), func(i int) { copy(sums[i*sha256.Size:], pieces[i].sum()) })
	return sha256.Sum256(sums)
}

// piece is a range of the bytes that a matrix's stored rows make up.
type piece struct {
	*backend.Matrix
	start, end int
}

func (p piece) sum() []byte {
	h := sha256.New()
	if p.Assemble == nil {
		_, _ = h.Write(p.Data[p.start:p.end])
		p.Release(p.Data[p.start:p.end])
		return h.Sum(nil)
	}
	row, codeBytes := make([]byte, p.Stored.RowBytes(p.Cols)), len(p.Data)/p.Rows
	first, last := p.start/len(row), (p.end-1)/len(row)
	for i := first; i <= last; i++ {
		p.Assemble(row, i)
		_, _ = h.Write(row[max(p.start-i*len(row), 0):min(p.end-i*len(row), len(row))])
	}
	p.Release(p.Data[first*codeBytes : (last+1)*codeBytes])
	return h.Sum(nil)
}

// inParallel calls do for each number below n.
func inParallel(n int, do func(i int)) {
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(n, runtime.GOMAXPROCS(0)) {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				do(i)
			}
		})
	}
	workers.Wait()
}
