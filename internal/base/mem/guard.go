package mem

import (
	"errors"
	"fmt"
	"runtime/debug"
)

var (
	// ErrFault is a read of mapped memory that is no longer there.
	ErrFault = errors.New("a model file was cut short or became unreadable while in use")
	// ErrPanic is any other panic under Guard.
	ErrPanic = errors.New("a task failed")
)

// Guard calls do, and returns its panic as an error. A fault, which would end the process, becomes ErrFault.
// It covers only the calling goroutine.
func Guard(do func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = ErrFault
		default:
			err = fmt.Errorf("%w: %v", ErrPanic, cause)
		}
	}()
	return do()
}
