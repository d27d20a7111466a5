//go:build cudasim

package cuda

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/idem-llm/idem/internal/backend/gpu/cuda/sim"
)

// Simulated reports whether System gives the interpreter.
const Simulated = true

// System returns the interpreter in the driver's place. IDEM_CUDASIM may hold its sim.Options, as JSON.
func System() (Library, error) {
	var options sim.Options
	if text := os.Getenv("IDEM_CUDASIM"); text != "" {
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&options); err != nil {
			return nil, fmt.Errorf("IDEM_CUDASIM: %w", err)
		}
	}
	return sim.New(options), nil
}
