package mem

import (
	"testing"
	"unsafe"

	"golang.org/x/sys/windows"
)

func TestOnlyCellsInUseAreCommitted(t *testing.T) {
	c := reserveCells(t, 3, 1<<20)
	c.At(0)[0], c.At(1)[0] = 7, 7
	c.Release(0)
	for n, want := range []uint32{windows.MEM_RESERVE, windows.MEM_COMMIT, windows.MEM_RESERVE} {
		var info windows.MemoryBasicInformation
		if err := windows.VirtualQuery(address(c.bytes(n)), &info, unsafe.Sizeof(info)); err != nil || info.State != want {
			t.Errorf("cell %d has the state %#x, want %#x (%v)", n, info.State, want, err)
		}
	}
}
