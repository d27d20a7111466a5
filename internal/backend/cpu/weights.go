package cpu

import (
	"fmt"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/kernel"
	"github.com/idem-llm/idem/internal/quant"
)

type packedMatrix struct {
	*kernel.Matrix
	source *backend.Matrix
}

func (c *compiler) addMatrix(source *backend.Matrix) error {
	if c.packing[source] != nil {
		return nil
	}
	m, err := kernel.NewMatrix(source.Type, source.Rows, source.Cols)
	if err != nil {
		return fmt.Errorf("tensor %s: %w", source.Name, err)
	}
	c.packing[source] = &packedMatrix{m, source}
	c.packed = append(c.packed, c.packing[source])
	c.packedBytes += m.Bytes()
	c.needConversion(source)
	return nil
}

// needConversion makes room in each worker for computeRow.
func (c *compiler) needConversion(m *backend.Matrix) {
	if m.Type != m.Stored {
		c.needScratch(func(s *carver) { s.floats(m.Cols) })
		c.encodedBytes = max(c.encodedBytes, m.Type.RowBytes(m.Cols))
	}
}

// computeRow returns a row in the type that the matrix is computed in.
func (w *worker) computeRow(m *backend.Matrix, row int) []byte {
	if m.Type == m.Stored {
		return m.StoredRow(row, nil)
	}
	floats, encoded := w.scratch[:m.Cols], w.encoded[:m.Type.RowBytes(m.Cols)]
	quant.Decode(m.Stored, floats, m.StoredRow(row, nil))
	quant.Encode(m.Type, encoded, floats)
	return encoded
}

// packJob repacks consecutive panels of a matrix.
type packJob struct {
	*packedMatrix
	firstPanel int
}

func (j packJob) task(w *worker, i int) {
	first := (j.firstPanel + i) * j.PanelWidth()
	for row := first; row < min(first+j.PanelWidth(), j.Rows); row++ {
		j.PackRow(row, w.computeRow(j.source, row))
	}
}

// packStep bounds how much of a file is resident beside its repacked copy.
const packStep = 8 << 20

func (p *program) packWeights() error {
	offset := 0
	for _, m := range p.packed {
		m.Data = p.weights.Bytes[offset:][:m.Bytes()]
		panelBytes := m.Bytes() / m.Panels()
		step := max(packStep/(m.PanelWidth()*m.source.Stored.RowBytes(m.Cols)), p.Threads)
		for panel := 0; panel < m.Panels(); panel += step {
			count := min(step, m.Panels()-panel)
			if err := p.pool.run(packJob{m, panel}, count); err != nil {
				return fmt.Errorf("tensor %s: %w", m.source.Name, err)
			}
			if m.source.Release != nil {
				m.source.Release(m.source.Data)
			}
			offset += count * panelBytes
			if p.Progress != nil {
				p.Progress(int64(offset), int64(p.packedBytes))
			}
		}
	}
	return nil
}
