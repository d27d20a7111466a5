package gpu

import (
	"testing"

	"github.com/idem-llm/idem/internal/backend/backendtest"
	"github.com/idem-llm/idem/internal/backend/gpu/cuda/sim"
)

func TestConformance(t *testing.T) {
	b, _ := simulated(t, sim.Options{}, Options{})
	backendtest.RunWith(t, unchecked{Backend: b}, backendtest.Options{Tokens: 70, Quick: true})
}
