package model

import (
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"sync/atomic"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/quant"
	"github.com/idem-llm/idem/internal/files/gguf"
)

const (
	batchWeights = 1 << 21 // bounds what a conversion holds in memory at once
	maxHalf      = 65504
	ggufFileType = "general.file_type"
)

// Convert writes the model as a GGUF file, its matrices in the types that it was opened with.
// The file appears only once it is whole. If progress is not nil, it is told of the tensor bytes written.
func (m *Model) Convert(ctx context.Context, path string, progress func(done, total int64)) error {
	planned := m.loader.tensors
	if m.HasMTP() {
		head, err := m.openMTP()
		if err != nil {
			return err
		}
		planned = slices.Concat(planned, head.loader.tensors)
	}
	metadata, tensors, err := m.loader.format.export(m, planned)
	if err == nil {
		err = m.labelTypes(metadata)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", m.loader.path, err)
	}
	var done, total int64
	specs := make([]gguf.TensorSpec, len(tensors))
	for i, t := range tensors {
		for _, part := range t.parts {
			total += matrixBytes(part)
		}
		specs[i] = gguf.TensorSpec{Name: t.name, Type: t.parts[0].Type, Shape: t.shape, Data: func(w io.Writer) error {
			return t.encode(func(data []byte) error {
				if _, err := w.Write(data); err != nil {
					return err
				}
				if done += int64(len(data)); progress != nil {
					progress(done, total)
				}
				return ctx.Err()
			})
		}}
	}
	return gguf.Write(path, metadata, specs)
}

// labelTypes records the recipe, and refuses one that would leave quantised matrices as they are.
func (m *Model) labelTypes(metadata *gguf.Metadata) error {
	metadata.Set("general.quantization_version", uint32(2))
	r := m.loader.recipe
	if r.name == "" {
		commonest := m.Types()[0].Type
		i := slices.IndexFunc(recipes, func(r recipe) bool { return r.base == commonest })
		if i >= 0 && !metadata.Has(ggufFileType) {
			metadata.Set(ggufFileType, recipes[i].fileType)
		}
		return nil
	}
	for _, t := range m.loader.mapped() {
		if !t.Stored.IsFloat() {
			return fmt.Errorf("tensor %s is already %v; convert to %s from the model's float weights", t.Name, t.Stored, r.name)
		}
	}
	metadata.Set(ggufFileType, r.fileType)
	return nil
}

// encode passes the tensor's bytes to write, some rows at a time.
func (t tensor) encode(write func([]byte) error) error {
	const rowsPerTask = 16
	var buffer []byte
	for _, m := range t.parts {
		rowBytes, batch := m.Type.RowBytes(m.Cols), min(max(batchWeights/m.Cols, 1), m.Rows)
		buffer = slices.Grow(buffer[:0], batch*rowBytes)
		for first := 0; first < m.Rows; first += batch {
			rows := min(batch, m.Rows-first)
			var broken atomic.Bool
			inParallel((rows+rowsPerTask-1)/rowsPerTask, func(task int) {
				room, values := make([]byte, m.Stored.RowBytes(m.Cols)), make([]float32, m.Cols)
				for i := task * rowsPerTask; i < min((task+1)*rowsPerTask, rows); i++ {
					if !encodeRow(m, buffer[i*rowBytes:(i+1)*rowBytes], m.StoredRow(first+i, room), values) {
						broken.Store(true)
					}
				}
			})
			if broken.Load() {
				return fmt.Errorf("tensor %s has a value that is not finite or too large for %v", m.Name, m.Type)
			}
			if err := write(buffer[:rows*rowBytes]); err != nil {
				return err
			}
			if stored := len(m.Data) / m.Rows; m.Release != nil { // a table may be larger than memory
				m.Release(m.Data[max(first-batch, 0)*stored : (first+rows)*stored])
			}
		}
	}
	return nil
}

// encodeRow reports whether the row's values could be represented.
func encodeRow(m *backend.Matrix, dst, stored []byte, values []float32) bool {
	if m.Type == m.Stored {
		copy(dst, stored)
		return true
	}
	quant.Decode(m.Stored, values, stored)
	limit := float32(maxHalf) // also the largest scale of a block
	if m.Type == quant.F32 || m.Type == quant.BF16 {
		limit = math.MaxFloat32
	}
	if !within(values, limit) {
		return false
	}
	quant.Encode(m.Type, dst, values)
	return true
}

func within(values []float32, limit float32) bool {
	for _, v := range values {
		if !(v >= -limit && v <= limit) {
			return false
		}
	}
	return true
}
