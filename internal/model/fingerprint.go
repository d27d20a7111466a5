package model

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash"
	"math"
	"reflect"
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
	return fingerprint("", m.Plan, storedMatrices(m.Plan), m.files, cacheDir)
}

// fingerprint covers an earlier fingerprint, a plan, and the content of some matrices that lie in files.
func fingerprint(earlier string, plan *backend.Plan, matrices []*backend.Matrix, files []fileState, cacheDir string) string {
	h := planHasher{Hash: sha256.New()}
	h.text(earlier)
	h.number(backend.NumericsVersion)
	h.value(reflect.ValueOf(*plan))
	memo := newMemo(cacheDir, files, matrices)
	content, ok := memo.read()
	if !ok {
		content = hashContent(matrices)
		memo.write(content)
	}
	_, _ = h.Write(content[:])
	return hex.EncodeToString(h.Sum(nil))
}

// storedMatrices returns one matrix for each tensor that the plan multiplies by or looks up.
func storedMatrices(p *backend.Plan) []*backend.Matrix {
	var matrices []*backend.Matrix
	seen := map[string]bool{}
	for _, op := range p.Ops {
		for _, f := range reflect.ValueOf(op).Fields() {
			if m, ok := f.Interface().(*backend.Matrix); ok && !seen[m.Name] {
				seen[m.Name] = true
				matrices = append(matrices, m)
			}
		}
	}
	return matrices
}

// planHasher walks a plan by reflection, so that a new op or field cannot be left out.
type planHasher struct {
	hash.Hash
	scratch [8]byte
}

func (h *planHasher) number(n uint64) {
	binary.LittleEndian.PutUint64(h.scratch[:], n)
	_, _ = h.Write(h.scratch[:])
}

func (h *planHasher) text(s string) {
	h.number(uint64(len(s)))
	_, _ = h.Write([]byte(s))
}

func (h *planHasher) value(v reflect.Value) {
	switch kind := v.Kind(); {
	case v.CanInt():
		h.number(uint64(v.Int()))
	case v.CanUint():
		h.number(v.Uint())
	case v.CanFloat():
		h.number(math.Float64bits(v.Float()))
	case kind == reflect.Bool:
		h.text(fmt.Sprint(v.Bool()))
	case kind == reflect.String:
		h.text(v.String())
	case kind == reflect.Interface:
		h.text(v.Elem().Type().Name())
		h.value(v.Elem())
	case kind == reflect.Slice:
		h.number(uint64(v.Len()))
		for i := range v.Len() {
			h.value(v.Index(i))
		}
	case kind == reflect.Struct:
		// Unset fields are left out, so that adding one to an op keeps the users' caches.
		for field, value := range v.Fields() {
			if !value.IsZero() && value.Kind() != reflect.Func { // Matrix.Release decides no result
				h.text(field.Name)
				h.value(value)
			}
		}
		h.text("")
	case v.Type() == reflect.TypeFor[*backend.Matrix]():
		m, _ := reflect.TypeAssert[*backend.Matrix](v)
		description := *m
		description.Data = nil // hashContent covers it
		h.value(reflect.ValueOf(description))
	case kind == reflect.Pointer:
		h.value(v.Elem())
	default:
		panic("model: no fingerprint for " + v.Type().String())
	}
}

// hashContent hashes the matrices' bytes on every core, and lets go of each piece's pages afterwards.
func hashContent(matrices []*backend.Matrix) digest {
	type piece struct {
		data    []byte
		release func([]byte)
	}
	var pieces []piece
	for _, m := range matrices {
		for start := 0; start < len(m.Data); start += pieceBytes {
			pieces = append(pieces, piece{m.Data[start:min(start+pieceBytes, len(m.Data))], m.Release})
		}
	}
	sums := make([]byte, len(pieces)*sha256.Size)
	inParallel(len(pieces), func(i int) {
		sum := sha256.Sum256(pieces[i].data)
		copy(sums[i*sha256.Size:], sum[:])
		if pieces[i].release != nil {
			pieces[i].release(pieces[i].data)
		}
	})
	return sha256.Sum256(sums)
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
