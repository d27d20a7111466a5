package kernel

import (
	"sync"

	"github.com/idem-llm/idem/internal/backend/layout"
)

// gridTables holds, by layout, the table that its kernels read; see layout.TableBytes.
var gridTables = sync.OnceValue(func() (tables [len(layout.Quants)]*byte) {
	for i := range layout.Quants {
		if g := layout.Quants[i].Grid; g != nil {
			tables[i] = &newGridTable(g)[0]
		}
	}
	return tables
})

func newGridTable(g *layout.Grid) []byte {
	table, half := make([]byte, layout.TableBytes), g.Width/2
	for index, point := range g.Points {
		var word uint32
		for i, coordinate := range point[:g.Width] {
			word |= uint32(coordinate) << (i%4*8 + i/4*4)
			table[i/half*layout.MaxPoints+index] |= coordinate << (i % half * 8 / half)
		}
		le.PutUint32(table[layout.TableWords+4*index:], word)
		if g.Shifted {
			le.PutUint32(table[layout.TableWords+4*(len(g.Points)+index):], word|0x11111111<<layout.SignBit)
		}
	}
	return table
}
