package weights

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"unsafe"

	"github.com/idem-llm/idem/internal/base/textfile"
)

// Mapping is a file mapped read-only.
type Mapping struct {
	data []byte
}

// live holds the open mappings. Release touches nothing else, because dropping pages of ordinary
// memory would erase them.
var live = struct {
	sync.RWMutex
	mappings map[*Mapping]struct{}
}{mappings: map[*Mapping]struct{}{}}

// Map maps a whole file and refuses what textfile.Diagnose recognises. Errors start with the path.
func Map(path string) (*Mapping, error) {
	data, err := mapPath(path)
	if err != nil {
		if cause, ok := errors.AsType[*fs.PathError](err); ok {
			err = cause.Err
		}
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	m := &Mapping{data}
	live.Lock()
	defer live.Unlock()
	live.mappings[m] = struct{}{}
	return m, nil
}

func mapPath(path string) ([]byte, error) {
	// Opening a pipe would block, so look first.
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, errors.New("not a regular file")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err = file.Stat(); err != nil {
		return nil, err
	}
	if info.Size() == 0 {
		return nil, textfile.Diagnose(nil)
	}
	data, err := mapFile(file, int(info.Size()))
	if err != nil {
		return nil, fmt.Errorf("cannot map the file: %w", err)
	}
	if err := textfile.Diagnose(data); err != nil {
		return nil, errors.Join(err, unmap(data))
	}
	return data, nil
}

// Bytes is the file's content, valid until Close.
func (m *Mapping) Bytes() []byte { return m.data }

// Close unmaps the file. A second call does nothing.
func (m *Mapping) Close() error {
	live.Lock()
	defer live.Unlock()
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
	for m := range live.mappings {
		// An address below the mapping wraps around to a large offset.
		if offset := address(part) - address(m.data); offset < uintptr(len(m.data)) {
			start := int(offset)
			dropPages(m.data[start-start%os.Getpagesize() : start+len(part)])
			return
		}
	}
}

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }
