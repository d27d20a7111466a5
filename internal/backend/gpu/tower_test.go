package gpu

import (
	"math/rand/v2"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/backendtest"
	"github.com/idem-llm/idem/internal/model"
	"github.com/idem-llm/idem/internal/model/modeltest"
	"github.com/idem-llm/idem/internal/model/vision"
)

func TestATowerPassesTheSelfCheckAndGivesTheCPUsRows(t *testing.T) {
	m := must(model.Open(modeltest.Qwen35Vision.Folder(), model.Options{Quantize: "q8_0"}))
	defer func() { _ = m.Close() }()
	tower := must(m.OpenTower())
	defer func() { _ = tower.Close() }()
	size := vision.Size{Width: 24, Height: 16}
	pixels := make([]byte, vision.Channels*size.Width*size.Height)
	must(rand.NewChaCha8([32]byte{}).Read(pixels))
	rowsOn := func(b backend.Backend, limits backend.Limits) (rows []float32) {
		e := must(tower.Encode(backendtest.Start(t, b, tower.Plan, limits), size, pixels))
		for rows == nil {
			rows = must(e.Step())
		}
		return rows
	}
	backendtest.SameRows(t, [][]float32{rowsOn(tested(t), tower.Limits(16))}, [][]float32{rowsOn(newHost(), tower.Limits(256))})
}
