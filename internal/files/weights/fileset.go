package weights

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
)

// FileSet holds the mapped files of a Source, and notices when one is written.
type FileSet struct {
	mu       sync.Mutex
	mappings []*Mapping
	changed  error
}

// Map adds a file and returns its content, which is valid until Close.
func (s *FileSet) Map(path string) ([]byte, error) {
	mapping, err := Map(path)
	if err != nil {
		return nil, err
	}
	s.mappings = append(s.mappings, mapping)
	return mapping.Bytes(), nil
}

// Files lists the paths in the order in which they were mapped.
func (s *FileSet) Files() (paths []string) {
	for _, m := range s.mappings {
		paths = append(paths, m.file.Name())
	}
	return paths
}

// Stamps returns those of Files, as Check last accepted them.
func (s *FileSet) Stamps() (stamps []Stamp) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range s.mappings {
		stamps = append(stamps, m.stamp)
	}
	return stamps
}

// Check fails from the time that a file has been written or cut. It takes one system call a file.
//
// Deleting a file, or renaming another over it, leaves the mapped bytes as they are, and passes. A change
// of name or permissions looks like a write whose time was set back, so then sameContent decides.
func (s *FileSet) Check(sameContent func() bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var doubtful *Mapping
	for _, m := range s.mappings {
		now, err := stampOf(m.file)
		switch was := m.stamp; {
		case err != nil:
			s.changed = cmp.Or(s.changed, fmt.Errorf("%s: the file can no longer be read: %w", m.file.Name(), err))
		case now.Size != was.Size || now.Modified != was.Modified:
			s.changed = cmp.Or(s.changed, m.written())
		case now.Changed != was.Changed || now.Links != was.Links:
			if now.Links == was.Links {
				doubtful = m
			}
			m.stamp = now
		}
	}
	if s.changed == nil && doubtful != nil && !sameContent() {
		s.changed = doubtful.written()
	}
	return s.changed
}

func (m *Mapping) written() error {
	return fmt.Errorf("%s: the file was changed while in use; start again, and replace a model's file only by renaming another over it", m.file.Name())
}

// Close unmaps the files.
func (s *FileSet) Close() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, mapping := range s.mappings {
		err = errors.Join(err, mapping.Close())
	}
	return err
}

// CheckOutput refuses a path to write to that is one of a model's files, by whatever name or link, or that
// would be read in their place: a folder's model.safetensors hides its shards.
func CheckOutput(path string, files []string) error {
	output, _ := os.Stat(path)
	for _, file := range files {
		input, _ := os.Stat(file)
		if os.SameFile(output, input) { // false if either is missing
			return fmt.Errorf("%s is a file of the model itself, which would be lost; name another", path)
		}
	}
	for _, file := range files {
		if filepath.Ext(path) == ".safetensors" && filepath.Ext(file) == ".safetensors" && sameFolder(path, file) {
			return fmt.Errorf("%s would be taken for a file of the model itself; name another", path)
		}
	}
	return nil
}

func sameFolder(a, b string) bool {
	first, _ := os.Stat(filepath.Dir(a))
	second, _ := os.Stat(filepath.Dir(b))
	return os.SameFile(first, second)
}
