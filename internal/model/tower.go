package model

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/files/hub"
	"github.com/idem-llm/idem/internal/model/checkpoint"
	"github.com/idem-llm/idem/internal/model/convert"
	"github.com/idem-llm/idem/internal/model/family"
	"github.com/idem-llm/idem/internal/model/vision"
)

// Tower is a model's vision tower. Its plan's matrices are mapped from its files until Close.
type Tower struct {
	*vision.Tower
	PadToken int32 // the number of Pad

	loaded *family.Tower
	axes   []backend.Axis // of the decoder's rotary pairs
}

// towerPath returns the folder or mmproj file that holds a model's tower, or "".
func towerPath(m *family.Model, named string) string {
	switch {
	case named != "" || !m.MaySee():
		return named
	case m.FolderHasTower():
		return m.Table.Path
	case m.Table.InFolder():
		return ""
	}
	return hub.Projector(m.Table.Path)
}

// HasTower reports whether there is a tower to open.
func (m *Model) HasTower() bool { return m.towerPath != "" }

// OpenTower reads the tower's settings and small tensors, and checks the shapes of its matrices without reading them.
func (m *Model) OpenTower() (*Tower, error) {
	if !m.HasTower() || !m.loaded.MaySee() {
		return nil, errors.New("this model takes no images")
	}
	c, err := checkpoint.Open(m.towerPath)
	if err != nil {
		return nil, err
	}
	t := new(Tower)
	err = c.Read(func() error {
		t.loaded, err = m.loaded.LoadTower(c)
		return err
	})
	if err != nil {
		_ = c.Close() // the first error is the one to tell
		return nil, err
	}
	t.Tower = t.loaded.Tower
	t.PadToken, _ = m.Tokenizer.Lookup(t.Pad)
	for _, op := range m.Plan.Ops {
		if op, ok := op.(backend.Rotary); ok {
			t.axes = op.Axes
		}
	}
	return t, nil
}

// Digest is Model.Fingerprint for all that, beside the model's fingerprint and an image's pixels, decides the
// logits from that image on: the preprocessing, the tower, and the decoder's positions in images.
func (t *Tower) Digest(cacheDir string) string {
	h := sha256.New()
	_, _ = fmt.Fprintf(h, "%v %v %v %v %v %v %v ", t.Patch, t.Merge, t.Side, t.Mean, t.Deviation, t.Sizing, t.axes)
	_ = binary.Write(h, binary.LittleEndian, t.Kernel) // a hash takes any bytes
	_ = binary.Write(h, binary.LittleEndian, t.Positions)
	return fingerprint(string(h.Sum(nil)), t.Plan, t.loaded.Weights, cacheDir)
}

// Types is Model.Types for the tower.
func (t *Tower) Types() []checkpoint.TypeSummary { return t.loaded.Weights.Types() }

// Files is Model.Files for the tower.
func (t *Tower) Files() []string { return t.loaded.Weights.Paths() }

// Check is Model.Check for the tower.
func (t *Tower) Check() error { return t.loaded.Weights.Unchanged() }

// Convert writes the tower as an mmproj file, as Model.Convert writes the model.
func (t *Tower) Convert(ctx context.Context, path string, progress func(done, total int64)) error {
	return convert.WriteTower(ctx, t.loaded, path, progress)
}

// Close unmaps the weights. A program compiled from Plan must be closed first.
func (t *Tower) Close() error { return t.loaded.Weights.Close() }
