package gguf

import (
	"bufio"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/idem-llm/idem/internal/base/quant"
	"github.com/idem-llm/idem/internal/files/weights"
)

// TensorSpec is a tensor to be written.
type TensorSpec struct {
	Name  string
	Type  quant.Type
	Shape []int // row-major: a matrix is [outputs, inputs]
	// Data writes exactly the tensor's bytes, in pieces of any size. Tensors are asked in order.
	Data func(io.Writer) error
}

// Write streams a version 3 file. It appears under path only once it is whole; on an error, whatever
// was there stays. It removes what killed writers have left in the folder.
func Write(path string, metadata *Metadata, tensors []TensorSpec) error {
	if err := write(path, metadata, tensors); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func write(path string, metadata *Metadata, tensors []TensorSpec) error {
	// Renaming would replace a device, or fail on a folder after all the work.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return errors.New("it exists and is not a regular file")
	}
	alignment, err := metadata.alignment()
	if err != nil {
		return err
	}
	header, sizes, err := encodeHeader(metadata, tensors, alignment)
	if err != nil {
		return err
	}
	removeAbandoned(path)
	temp, err := os.OpenFile(path+"."+rand.Text()[:8]+".partial", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("cannot create the file: %w", cause.Err)
	} else if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	defer temp.Close()
	out := &paddedWriter{buffer: bufio.NewWriterSize(temp, 1<<20), zeros: make([]byte, alignment)}
	if err := out.writeAll(header, tensors, sizes); err != nil {
		return err
	}
	if err := temp.Sync(); err != nil {
		return err
	}
	if err := temp.Close(); err != nil {
		return err
	}
	return os.Rename(temp.Name(), path)
}

var partialName = regexp.MustCompile(`^(.+)\.[A-Z2-7]{8}\.partial$`)

// removeAbandoned removes the partial files of earlier tries at path, and those beside it that have long stopped growing.
func removeAbandoned(path string) {
	dir := filepath.Dir(path)
	entries, _ := os.ReadDir(dir) // creating the file will tell what is wrong
	for _, entry := range entries {
		match := partialName.FindStringSubmatch(entry.Name())
		if match == nil || !entry.Type().IsRegular() {
			continue
		}
		info, err := entry.Info()
		idle := err == nil && time.Since(info.ModTime()) > time.Hour
		if match[1] == filepath.Base(path) || idle && strings.HasSuffix(match[1], ".gguf") {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}

// paddedWriter counts what passes through it, to pad sections to the length of zeros.
type paddedWriter struct {
	buffer *bufio.Writer
	zeros  []byte
	offset int
}

func (w *paddedWriter) Write(p []byte) (int, error) {
	n, err := w.buffer.Write(p)
	w.offset += n
	return n, err
}

func (w *paddedWriter) pad() error {
	_, err := w.Write(w.zeros[:padding(w.offset, len(w.zeros))])
	return err
}

func (w *paddedWriter) writeAll(header []byte, tensors []TensorSpec, sizes []int) error {
	if _, err := w.Write(header); err != nil {
		return err
	}
	for i, t := range tensors {
		if err := w.pad(); err != nil {
			return err
		}
		start := w.offset
		if err := t.Data(w); err != nil {
			return fmt.Errorf("tensor %q: %w", t.Name, err)
		}
		if got := w.offset - start; got != sizes[i] {
			return fmt.Errorf("tensor %q: got %d bytes, but %v %v takes %d", t.Name, got, t.Type, t.Shape, sizes[i])
		}
	}
	if err := w.pad(); err != nil {
		return err
	}
	return w.buffer.Flush()
}

// encodeHeader also returns the size of each tensor.
func encodeHeader(metadata *Metadata, tensors []TensorSpec, alignment int) (header []byte, sizes []int, err error) {
	order := binary.LittleEndian
	header = order.AppendUint32([]byte(magic), newestVersion)
	header = order.AppendUint64(header, uint64(len(tensors)))
	header = order.AppendUint64(header, uint64(len(metadata.keys)))
	for _, key := range metadata.keys {
		if header, err = appendValue(appendString(header, key), metadata.values[key]); err != nil {
			return nil, nil, fmt.Errorf("metadata key %q: %w", key, err)
		}
	}
	seen, offset := map[string]bool{}, 0
	for _, t := range tensors {
		size, err := weights.Size(t.Type, t.Shape)
		switch {
		case err != nil:
			return nil, nil, fmt.Errorf("tensor %q: %w", t.Name, err)
		case len(t.Shape) > MaxDimensions:
			return nil, nil, fmt.Errorf("tensor %q: %d dimensions; the limit is %d", t.Name, len(t.Shape), MaxDimensions)
		case seen[t.Name]:
			return nil, nil, fmt.Errorf("tensor %q appears twice", t.Name)
		}
		seen[t.Name] = true
		header = order.AppendUint32(appendString(header, t.Name), uint32(len(t.Shape)))
		for _, n := range slices.Backward(t.Shape) {
			header = order.AppendUint64(header, uint64(n))
		}
		header = order.AppendUint64(order.AppendUint32(header, uint32(t.Type)), uint64(offset))
		sizes = append(sizes, size)
		offset += size + padding(size, alignment)
	}
	return header, sizes, nil
}

func appendString(b []byte, s string) []byte {
	return append(binary.LittleEndian.AppendUint64(b, uint64(len(s))), s...)
}

func appendValue(b []byte, value any) ([]byte, error) {
	order, t := binary.LittleEndian, reflect.TypeOf(value)
	isArray := t != nil && t.Kind() == reflect.Slice
	if isArray {
		b, t = order.AppendUint32(b, arrayType), t.Elem()
	}
	id := slices.Index(valueTypes[:], t)
	if id < 0 || t == nil {
		return nil, fmt.Errorf("GGUF has no type for a %T", value)
	}
	b = order.AppendUint32(b, uint32(id))
	if isArray {
		b = order.AppendUint64(b, uint64(reflect.ValueOf(value).Len()))
	}
	switch value := value.(type) {
	case string:
		return appendString(b, value), nil
	case []string:
		for _, s := range value {
			b = appendString(b, s)
		}
		return b, nil
	}
	return binary.Append(b, order, value)
}
