package main

import (
	"errors"
	"os"
	"slices"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/picture"
	"github.com/idem-llm/idem/internal/model"
	"github.com/idem-llm/idem/internal/model/vision"
)

// addImage gives the pad tokens of a sequence the rows of an image's file.
func addImage(sequence *backend.Run, m *model.Model, executor backend.Backend, path string) (err error) {
	file, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	image, err := picture.Decode(file)
	if err != nil {
		return err
	}
	tower, err := m.OpenTower()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, tower.Close()) }()
	layout, err := tower.Layout(vision.Size{Width: image.Width, Height: image.Height})
	if err != nil {
		return err
	}
	program, err := executor.Compile(tower.Plan, tower.Limits(256))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, program.Close()) }()
	var rows [][]float32
	for tile := range layout.Cut(image) {
		e, err := tower.Encode(program, layout.Tile, tile.Pix)
		var done []float32
		for done == nil && err == nil {
			done, err = e.Step()
		}
		if err != nil {
			return err
		}
		rows = slices.AppendSeq(rows, slices.Chunk(done, tower.RowWidth()))
	}
	sequence.Ready = make([][]float32, len(sequence.Tokens))
	for i, token := range sequence.Tokens {
		if token == tower.PadToken && len(rows) > 0 {
			sequence.Ready[i], rows = rows[0], rows[1:]
		}
	}
	if grid := layout.Grid; grid.Rows > 0 {
		grid.Start = slices.Index(sequence.Tokens, tower.PadToken)
		sequence.Grids = []backend.Grid{grid}
	}
	return nil
}
