package ryzen

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/idem-llm/idem/internal/base/quant"
	"github.com/idem-llm/idem/internal/files/gguf"
	"github.com/idem-llm/idem/internal/files/weights"
	"github.com/idem-llm/idem/internal/model/convert"
)

// drawBlueprint settles all of the GGUF but its weights.
func (p *Pack) drawBlueprint(s settings, family string, sh shape, tokenizerDir string) error {
	if window := s.window(); window > 0 && window < sh.context {
		sh.context = window
		p.warn("the context is cut to the model's sliding window of %d tokens, within which it is a Llama", window)
	}
	config, err := s.settled(family, sh)
	if err == nil {
		p.blueprint, err = convert.NewBlueprint(config)
	}
	if err != nil {
		return refuse(UnsupportedArchitecture, s.modelType(), "settings that idem can run", fmt.Sprint("that ", err))
	}
	dir := p.dir
	if tokenizerDir != "" {
		dir = folder(tokenizerDir)
	}
	if err := p.blueprint.ReadTokenizer(string(dir), dir.text); err != nil {
		return refuse(NoTokenizer, string(dir), "a tokenizer", fmt.Sprintf("that %v; name the base model's folder with --tokenizer", err))
	}
	if !p.blueprint.HasChatTemplate() {
		p.warn("the pack has no chat template; run the model with --raw or --chat-template")
	}
	return nil
}

// Write writes the GGUF, which appears under path only once it is whole. It holds little more than one
// attention matrix in memory. If progress is not nil, it is told of the bytes written.
func (p *Pack) Write(ctx context.Context, path string, progress func(done, total int64)) error {
	if err := cmp.Or(p.Err(), weights.CheckOutput(path, p.Files())); err != nil {
		return err
	}
	tensors := []gguf.TensorSpec{{
		Name: "token_embd.weight", Type: p.embedding.kind, Shape: []int{p.geometry.vocab, p.geometry.width}, Data: p.writeEmbedding,
	}}
	for _, m := range p.matrices {
		tensors = append(tensors, gguf.TensorSpec{Name: m.name + ".weight", Type: m.blockType(), Shape: []int{m.rows, m.cols}, Data: m.write})
	}
	for _, v := range p.vectors {
		tensors = append(tensors, gguf.TensorSpec{Name: v.name, Type: quant.F32, Shape: []int{len(v.values)}, Data: v.write})
	}
	return p.blueprint.Write(path, tensors, func(done, total int64) error {
		if progress != nil {
			progress(done, total)
		}
		return errors.Join(ctx.Err(), p.readErr())
	})
}

func (p *Pack) writeEmbedding(w io.Writer) error {
	e := p.embedding
	for _, piece := range e.file.pieces(e.offset, e.offset+e.kind.RowBytes(p.geometry.vocab*p.geometry.width), 0) {
		if _, err := w.Write(piece); err != nil {
			return err
		}
	}
	return nil
}

func (m *matrix) write(w io.Writer) error {
	s, rowBytes := m.newStrip(), m.blockType().RowBytes(m.cols)
	blocks := make([]byte, tileRows*rowBytes)
	for index := range strips(m.rows) {
		if err := s.read(index); err != nil {
			return err
		}
		s.encode(blocks)
		if _, err := w.Write(blocks[:s.height*rowBytes]); err != nil {
			return err
		}
	}
	return nil
}

func (v vector) write(w io.Writer) error {
	data := make([]byte, quant.F32.RowBytes(len(v.values)))
	quant.Encode(quant.F32, data, v.values)
	_, err := w.Write(data)
	return err
}
