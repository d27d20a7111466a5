package model

import (
	"fmt"
	"io"

	"github.com/idem-llm/idem/internal/files/gguf"
	"github.com/idem-llm/idem/internal/files/weights"
)

// Blueprint writes a GGUF from Hugging Face settings and weights that its caller finds elsewhere.
type Blueprint struct {
	top        fields
	settings   []tensor
	checkpoint checkpoint
	metadata   gguf.Metadata
}

// NewBlueprint takes the text of a config.json. ReadTokenizer must follow.
func NewBlueprint(config []byte) (*Blueprint, error) {
	r := folderReader{err: new(error)}
	b := &Blueprint{top: r.fields("config.json", config)}
	if b.checkpoint.config = folderConfig(b.top); *r.err != nil {
		return nil, *r.err
	}
	return b, b.checkpoint.config.export(&b.metadata, false)
}

// ReadTokenizer reads the tokenizer, the chat template and the sampling defaults from a folder's files.
// read returns nil for one that is absent.
func (b *Blueprint) ReadTokenizer(read func(name string) ([]byte, error)) error {
	c := &b.checkpoint
	if err := c.readFolderSettings(folderReader{err: b.top.err, read: read}, b.top); err != nil {
		return err
	}
	t, err := c.newTokenizer()
	if err != nil {
		return err
	}
	m := &Model{Vocab: c.config.decoder.Vocab, ChatTemplate: c.template, StopTokens: stopTokens(t, c.stops), Sampling: c.sampling, loader: c.fresh(recipe{})}
	b.settings = m.exportSettings(&b.metadata)
	return nil
}

// HasChatTemplate reports whether ReadTokenizer found one.
func (b *Blueprint) HasChatTemplate() bool { return b.checkpoint.template != "" }

// Write takes tensors with GGUF's names and Hugging Face's order of rows. The file appears only once it
// is whole. step is told of the tensor bytes written, and stops the writing with an error.
func (b *Blueprint) Write(path string, tensors []gguf.TensorSpec, step func(done, total int64) error) error {
	c := &b.checkpoint.config
	var specs []gguf.TensorSpec
	for _, t := range b.settings {
		specs = append(specs, gguf.TensorSpec{Name: t.name, Type: t.parts[0].Type, Shape: t.shape, Data: func(w io.Writer) error {
			_, err := w.Write(t.parts[0].Data)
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
		data, index := t.Data, ggufFormat{config: c}.rowIndex(t.Name, t.Shape[0])
		t.Data = func(w io.Writer) error {
			if progress.out = w; index == nil {
				return data(progress)
			}
			rows := &scatteringWriter{data: make([]byte, size), index: index}
			if err := data(rows); err != nil {
				return err
			}
			_, err := progress.Write(rows.data[:rows.written])
			return err
		}
		specs = append(specs, t)
	}
	b.metadata.Set("general.quantization_version", uint32(2))
	return gguf.Write(path, &b.metadata, specs)
}

type steppingWriter struct {
	out         io.Writer
	done, total int64
	step        func(done, total int64) error
}

func (w *steppingWriter) Write(p []byte) (int, error) {
	n, err := w.out.Write(p)
	if w.done += int64(n); err == nil {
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
