package convert

import (
	"fmt"
	"io"

	"github.com/idem-llm/idem/internal/files/gguf"
	"github.com/idem-llm/idem/internal/files/weights"
	"github.com/idem-llm/idem/internal/model/checkpoint"
	"github.com/idem-llm/idem/internal/model/family"
)

// Blueprint writes a GGUF from Hugging Face settings and weights that its caller finds elsewhere.
type Blueprint struct {
	network *family.Network
	text    *checkpoint.Text
}

// NewBlueprint takes the text of a config.json. ReadTokenizer must follow.
func NewBlueprint(config []byte) (*Blueprint, error) {
	n, err := family.Read(checkpoint.FromConfig(config))
	if err != nil {
		return nil, err
	}
	return &Blueprint{network: n}, n.Table.Unexportable
}

// ReadTokenizer reads the tokenizer, the chat templates and the sampling defaults from a folder's files, through read.
func (b *Blueprint) ReadTokenizer(dir string, read func(name string) ([]byte, error)) (err error) {
	n := b.network
	n.Table.UseFolder(dir, read)
	b.text, err = n.Table.ReadText(n.Vocab, n.Family.Sampling)
	return err
}

// Files lists those that ReadTokenizer has read.
func (b *Blueprint) Files() []string { return b.network.Table.Paths() }

// HasChatTemplate reports whether ReadTokenizer found one.
func (b *Blueprint) HasChatTemplate() bool { return b.text.Templates[checkpoint.DefaultTemplate] != "" }

// Write takes tensors with GGUF's names and Hugging Face's order of rows. The file appears only once it
// is whole. step is told of the tensor bytes written, and stops the writing with an error.
func (b *Blueprint) Write(path string, tensors []gguf.TensorSpec, step func(done, total int64) error) error {
	table := b.network.Table
	var specs []gguf.TensorSpec
	for _, t := range table.Constants {
		specs = append(specs, gguf.TensorSpec{Name: t.Name, Type: t.Parts[0].Type, Shape: t.Shape, Data: func(w io.Writer) error {
			_, err := w.Write(t.Parts[0].Data)
			return err
		}})
	}
	progress := &steppingWriter{step: step}
	for _, t := range tensors {
		size, err := weights.Size(t.Type, t.Shape)
		if err != nil {
			return fmt.Errorf("tensor %s: %w", t.Name, err)
		}
		progress.total += int64(size)
		data, order := t.Data, table.Module(t.Name).Rows
		t.Data = func(w io.Writer) error {
			progress.out = w
			if order == nil {
				return data(progress)
			}
			rows := &scatteringWriter{data: make([]byte, size), index: order(t.Shape[0])}
			if err := data(rows); err != nil {
				return err
			}
			_, err := progress.Write(rows.data[:rows.written])
			return err
		}
		specs = append(specs, t)
	}
	metadata := exportSettings(table, b.text)
	metadata.Set(quantizationVersionKey, uint32(2))
	return gguf.Write(path, metadata, specs)
}

type steppingWriter struct {
	out         io.Writer
	done, total int64
	step        func(done, total int64) error
}

func (w *steppingWriter) Write(p []byte) (int, error) {
	n, err := w.out.Write(p)
	w.done += int64(n)
	if err == nil {
		err = w.step(w.done, w.total)
	}
	return n, err
}

// scatteringWriter puts row i of what is written at row index[i] of data.
type scatteringWriter struct {
	data    []byte
	index   []int32
	written int
}

func (w *scatteringWriter) Write(p []byte) (n int, _ error) {
	rowBytes := len(w.data) / len(w.index)
	for n < len(p) && w.written < len(w.data) {
		row := w.data[int(w.index[w.written/rowBytes])*rowBytes:][:rowBytes]
		copied := copy(row[w.written%rowBytes:], p[n:])
		n, w.written = n+copied, w.written+copied
	}
	if n < len(p) {
		return n, io.ErrShortWrite
	}
	return n, nil
}
