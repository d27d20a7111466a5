//go:build unix

package weights

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/base/mem"
)

func TestReadingAFileThatWasCutIsAnError(t *testing.T) {
	m := mapContent(t, bytes.Repeat([]byte{1}, 1<<17))
	if err := os.Truncate(m.file.Name(), 0); err != nil {
		t.Fatal(err)
	}
	read := func(i int) error {
		return fmt.Errorf("read %d", m.Bytes()[i<<12])
	}
	for _, err := range []error{mem.Guard(func() error { return read(0) }), Parallel(8, read)} {
		if !errors.Is(err, mem.ErrFault) {
			t.Errorf("got %v", err)
		}
	}
}

func TestABugIsNotTakenForAFault(t *testing.T) {
	err := Parallel(1, func(int) error { panic("a bug") })
	if !errors.Is(err, mem.ErrPanic) || !strings.Contains(err.Error(), "a bug") {
		t.Errorf("got %v", err)
	}
}
