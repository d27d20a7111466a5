package gguf

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/idem-llm/idem/internal/base/mem"
	"github.com/idem-llm/idem/internal/files/weights"
)

// The keys that tie a split set together.
const (
	splitCountKey   = "split.count"
	splitNumberKey  = "split.no" // from 0, though file names count from 1
	splitTensorsKey = "split.tensors.count"
)

// File is an open GGUF file or split set. It implements weights.Source.
type File struct {
	// Metadata is that of the first file.
	Metadata
	weights.FileSet

	path    string // of the first file
	tensors map[string]weights.Tensor
}

var _ weights.Source = (*File)(nil)

// Open maps a file, or a whole split set given its first file. Every tensor is checked, so one of an
// unsupported type fails here. Errors start with the path of the file at fault.
func Open(path string) (*File, error) {
	f := &File{path: path, tensors: map[string]weights.Tensor{}}
	err := mem.Guard(func() error { return f.open(path) })
	if errors.Is(err, mem.ErrFault) {
		err = fmt.Errorf("%s: %w", path, err)
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (f *File) open(first string) error {
	var err error
	if f.Metadata, err = f.add(first); err != nil {
		return err
	}
	rest, err := laterSplits(first, &f.Metadata)
	if err != nil {
		return fmt.Errorf("%s: %w", first, err)
	}
	for i, path := range rest {
		metadata, err := f.add(path)
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s: this part of a split set of %d is missing; download it", path, len(rest)+1)
		} else if err != nil {
			return err
		}
		number, count, err := splitPlace(&metadata)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		if number != i+1 || count != len(rest)+1 {
			return fmt.Errorf("%s: the file holds part %d of %d, unlike its name", path, number+1, count)
		}
	}
	if want, err := f.Int(splitTensorsKey); err == nil && len(rest) > 0 && want != len(f.tensors) {
		return fmt.Errorf("%s: the split set should hold %d tensors but has %d", first, want, len(f.tensors))
	}
	return nil
}

// add maps one file and takes in its tensors.
func (f *File) add(path string) (Metadata, error) {
	data, err := f.Map(path)
	if err != nil {
		return Metadata{}, err
	}
	file, err := parse(data)
	if err != nil {
		return Metadata{}, fmt.Errorf("%s: %w", path, err)
	}
	weights.Release(file.header)
	for _, t := range file.tensors {
		if _, ok := f.tensors[t.Name]; ok {
			return Metadata{}, fmt.Errorf("%s: tensor %.100q appears twice", path, t.Name)
		}
		f.tensors[t.Name] = t
	}
	return file.metadata, nil
}

// splitPlace returns a file's number in its set, from 0, and the size of the set.
func splitPlace(metadata *Metadata) (number, count int, err error) {
	count, err = metadata.Int(splitCountKey)
	if err != nil || count <= 1 {
		return 0, 1, err // llama.cpp leaves a count of 0 in a merged file
	}
	if count > MaxSplits {
		return 0, 0, fmt.Errorf("the file claims %d splits; the limit is %d", count, MaxSplits)
	}
	number, err = metadata.Int(splitNumberKey)
	return number, count, err
}

// laterSplits names the files that follow the first of a set.
func laterSplits(first string, metadata *Metadata) ([]string, error) {
	if !metadata.Has(splitCountKey) {
		return nil, nil
	}
	number, count, err := splitPlace(metadata)
	if err != nil || count == 1 {
		return nil, err
	}
	suffix := func(part int) string { return fmt.Sprintf("-%05d-of-%05d.gguf", part, count) }
	if number != 0 {
		return nil, fmt.Errorf("this is part %d of a split set; name the file that ends in %s", number+1, suffix(1))
	}
	stem, ok := strings.CutSuffix(first, suffix(1))
	if !ok {
		return nil, fmt.Errorf("this is the first of %d splits, so its name must end in %s", count, suffix(1))
	}
	var rest []string
	for part := 2; part <= count; part++ {
		rest = append(rest, stem+suffix(part))
	}
	return rest, nil
}

// Names lists every tensor, sorted.
func (f *File) Names() []string { return slices.Sorted(maps.Keys(f.tensors)) }

// Tensor returns a tensor by name.
func (f *File) Tensor(name string) (weights.Tensor, error) {
	t, ok := f.tensors[name]
	if !ok {
		return t, fmt.Errorf("%s: %w %q", f.path, weights.ErrNoTensor, name)
	}
	t.Shape = slices.Clone(t.Shape)
	return t, nil
}
