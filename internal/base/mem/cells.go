package mem

import (
	"os"
	"sync/atomic"
)

// Cells is a row of equal parts, each of which takes memory only from its use until its release. So there
// may be more of them than the system could hold at once.
type Cells struct {
	region    *Region
	size      int
	committed []atomic.Bool // only if mustCommit
}

// ReserveCells returns count cells of size bytes.
func ReserveCells(count, size int) (*Cells, error) {
	region, err := newRegion(count * size)
	if err != nil {
		return nil, err
	}
	c := &Cells{region: region, size: size}
	if mustCommit {
		c.committed = make([]atomic.Bool, count)
	}
	return c, nil
}

// At returns a cell. It panics if the system has no memory for it, which elsewhere ends the process.
func (c *Cells) At(n int) []byte {
	cell := c.bytes(n)
	if mustCommit && c.size > 0 && !c.committed[n].Load() {
		if err := commit(cell); err != nil {
			panic(shortage(c.size, err))
		}
		c.committed[n].Store(true)
	}
	return cell
}

func (c *Cells) bytes(n int) []byte { return c.region.Bytes[n*c.size:][:c.size:c.size] }

// Release returns the whole pages within a cell to the system. Its content becomes undefined.
func (c *Cells) Release(n int) {
	page, cell := os.Getpagesize(), c.bytes(n)
	cell = cell[min(padding(cell, page), len(cell)):]
	cell = cell[:len(cell)/page*page]
	if len(cell) > 0 {
		release(c.region.whole, cell)
		if mustCommit {
			c.committed[n].Store(false)
		}
	}
}

// Close frees all cells. Nil cells are already free.
func (c *Cells) Close() error {
	if c == nil {
		return nil
	}
	return c.region.Close()
}
