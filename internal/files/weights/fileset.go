package weights

import (
	"errors"
	"slices"
)

// FileSet holds the mapped files of a Source, and implements its Files and Close.
type FileSet struct {
	paths    []string
	mappings []*Mapping
}

// Map adds a file and returns its content, which is valid until Close.
func (s *FileSet) Map(path string) ([]byte, error) {
	mapping, err := Map(path)
	if err != nil {
		return nil, err
	}
	s.paths, s.mappings = append(s.paths, path), append(s.mappings, mapping)
	return mapping.Bytes(), nil
}

// Files lists the paths in the order in which they were mapped.
func (s *FileSet) Files() []string { return slices.Clone(s.paths) }

// Close unmaps the files.
func (s *FileSet) Close() (err error) {
	for _, mapping := range s.mappings {
		err = errors.Join(err, mapping.Close())
	}
	return err
}
