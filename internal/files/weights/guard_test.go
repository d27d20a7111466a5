//go:build unix

package weights

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestReadingAFileThatWasCutIsAnError(t *testing.T) {
	m := mapContent(t, bytes.Repeat([]byte{1}, 1<<17))
	if err := os.Truncate(m.file.Name(), 0); err != nil {
		t.Fatal(err)
	}
	read := func(i int) error {
		return fmt.Errorf("read %d", m.Bytes()[i<<12])
	}
	for _, err := range []error{Guard(func() error { return read(0) }), Parallel(8, read)} {
		if err == nil || !strings.HasPrefix(err.Error(), m.file.Name()+": the file was cut short") {
			t.Errorf("got %v", err)
		}
	}
}

func TestGuardHidesNoOtherPanic(t *testing.T) {
	defer func() {
		if cause := recover(); cause != "a bug" {
			t.Errorf("recovered %v", cause)
		}
	}()
	t.Error("got", Guard(func() error { panic("a bug") }))
}
