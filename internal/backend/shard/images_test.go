package shard

import (
	"errors"
	"slices"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/backendtest"
	"github.com/idem-llm/idem/internal/model"
	"github.com/idem-llm/idem/internal/model/modeltest"
	"github.com/idem-llm/idem/internal/model/vision"
)

func TestRanksGiveTheBitsOfOneProcessForAnImage(t *testing.T) {
	m, err := model.Open(modeltest.Qwen35Vision.Folder(), model.Options{Quantize: "q8_0"})
	check(t, err)
	defer func() { check(t, m.Close()) }()
	tower, err := m.OpenTower()
	check(t, err)
	defer func() { check(t, tower.Close()) }()
	_, images := modeltest.Qwen35Vision.Images(t)
	layout, err := tower.Layout(vision.Size{Width: images[0].Width, Height: images[0].Height})
	check(t, err)

	logits := func(encoder, decoder backend.Program) [][]float32 {
		e, err := tower.Encode(encoder, layout.Tile, images[0].Tiles[0])
		var rows []float32
		for rows == nil && err == nil {
			rows, err = e.Step()
		}
		check(t, err)
		ready := slices.Concat(slices.Collect(slices.Chunk(rows, tower.RowWidth())), make([][]float32, 2))
		run := backend.Run{Tokens: make([]int32, len(ready)), Pages: []int{0}, Logits: 3, Ready: ready, Grids: []backend.Grid{layout.Grid}}
		var out backend.Outputs
		check(t, decoder.Run(&backend.Batch{Runs: []backend.Run{run}}, &out))
		return out.Logits
	}
	alone := localBackend(t, 0)
	want := logits(backendtest.Start(t, alone, tower.Plan, tower.Limits(64)), backendtest.Start(t, alone, m.Plan, limits))
	encoder, decoder := startTeam(t, tower.Plan, tower.Limits(16), 2, localBackend), startTeam(t, m.Plan, limits, 3, localBackend)
	backendtest.SameRows(t, logits(encoder, decoder), want)
	check(t, errors.Join(encoder.stop(), decoder.stop(), errors.Join(slices.Concat(encoder.errs, decoder.errs)...)))
}
