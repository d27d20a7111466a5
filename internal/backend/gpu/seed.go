package gpu

import (
	"github.com/idem-llm/idem/internal/backend"
)

// seedScales mends the scales of backend.StoreInt8 in a page or slot of random bytes. True ones are never
// negative, and tiny ones would hide the history from the results.
func seedScales(state []byte, kind backend.Kind, plan *backend.Plan, places []backend.Place) {
	const highByte = 0x3c // of a float32 from 2⁻⁷ to 2⁻⁵
	for i, op := range plan.Ops {
		if attention, ok := op.(backend.Attention); ok {
			op = attention.Store()
		}
		store, ok := op.(backend.Store)
		if !ok || store.Storage != backend.StoreInt8 || (store.Window > 0) != (kind == backend.Slot) {
			continue
		}
		f, region := store.Format(), places[i].Page
		if kind == backend.Slot {
			region = places[i].Slot
		}
		for head := range f.Heads {
			for position := range max(f.Ring, 1) * backend.PageTokens {
				tile := region.In(state)[f.Tile(head, position):]
				_, key := f.Key(position%f.Length, 0)
				_, value := f.Value(position%f.Length, 0)
				tile[key+3], tile[value+3] = highByte, highByte
			}
		}
	}
}
