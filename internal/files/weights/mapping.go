package weights

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"
	"unsafe"

	"github.com/idem-llm/idem/internal/base/mem"
	"github.com/idem-llm/idem/internal/base/textfile"
)

// Mapping is a file mapped read-only.
type Mapping struct {
	data  []byte
	file  *os.File // stays open, since the path may come to name another file
	stamp Stamp
}

// live holds the open mappings. Release touches nothing else, because dropping pages of ordinary
// memory would erase them.
var live = struct {
	sync.RWMutex
	mappings map[*Mapping]struct{}
}{mappings: map[*Mapping]struct{}{}}

// Map maps a whole file and refuses what textfile.Diagnose recognises. Errors start with the path.
func Map(path string) (*Mapping, error) {
	m := new(Mapping)
	if err := m.open(path); err != nil {
		_ = m.Close() // the first error is the one to tell
		if cause, ok := errors.AsType[*fs.PathError](err); ok {
			err = cause.Err
		}
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

func (m *Mapping) open(path string) error {
	// Opening a pipe would block, so look first.
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return errors.New("not a regular file")
	}
	m.file, err = os.Open(path)
	if err != nil {
		return err
	}
	m.stamp, err = stampOf(m.file)
	if err != nil {
		return err
	}
	if m.stamp.Size == 0 {
		return textfile.Diagnose(nil)
	}
	time.Sleep(untilSettled(m.stamp.Modified))
	m.stamp.Settled = untilSettled(m.stamp.Changed) == 0
	m.data, err = mapFile(m.file, int(m.stamp.Size))
	if err != nil {
		return fmt.Errorf("cannot map the file: %w", err)
	}
	live.Lock()
	live.mappings[m] = struct{}{}
	live.Unlock()
	return mem.Guard(func() error { return textfile.Diagnose(m.data) })
}

// Bytes is the file's content, valid until Close. Read it under mem.Guard.
func (m *Mapping) Bytes() []byte { return m.data }

// Close unmaps the file. A second call does nothing.
func (m *Mapping) Close() error {
	live.Lock()
	defer live.Unlock()
	_ = m.file.Close() // it was only read
	if m.data == nil {
		return nil
	}
	data := m.data
	m.data = nil
	delete(live.mappings, m)
	return unmap(data)
}

// Release drops from memory every page that a part of an open Mapping touches. The bytes stay
// readable, and a read brings back its page and often some neighbours: release a whole tensor
// once more when all its parts are done. Any other memory is left alone. Calls may be concurrent.
func Release(part []byte) {
	if len(part) == 0 {
		return
	}
	live.RLock()
	defer live.RUnlock()
	if m, start := mappingAt(address(part)); m != nil {
		dropPages(m.data[start-start%os.Getpagesize() : start+len(part)])
	}
}

// mappingAt needs live's lock.
func mappingAt(at uintptr) (m *Mapping, offset int) {
	for m := range live.mappings {
		// An address below the mapping wraps around to a large offset.
		if offset := at - address(m.data); offset < uintptr(len(m.data)) {
			return m, int(offset)
		}
	}
	return nil, 0
}

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }
