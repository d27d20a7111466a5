package mem

import (
	"errors"
	"fmt"
	"runtime/debug"
)

// ErrFault is a read of mapped memory that is no longer there.
var ErrFault = errors.New("a model file was cut short or became unreadable while in use")

// Guard calls do, and returns its panic as an error. A fault, which would end the process, becomes ErrFault.
func Guard(do func()) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = ErrFault
		default:
			err = fmt.Errorf("a compute task failed: %v", cause)
		}
	}()
	do()
	return nil
}
