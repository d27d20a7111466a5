//go:build (linux || windows) && (amd64 || arm64) && !static && !cudasim

package cuda

import (
	"fmt"

	"github.com/ebitengine/purego"
)

// system is the installed driver's functions.
type system map[string]uintptr

// Simulated reports whether System gives the interpreter.
const Simulated = false

// System loads the machine's driver.
func System() (Library, error) {
	lookUp, err := openLibrary()
	if err != nil {
		return nil, fmt.Errorf("%w: its driver is not installed (%w)", ErrAbsent, err)
	}
	library := system{}
	for _, name := range functions {
		if library[name], err = lookUp(name); err != nil {
			return nil, fmt.Errorf("NVIDIA's driver lacks %s; install one for CUDA 11.4 or later", name)
		}
	}
	return library, nil
}

func (s system) Call(name string, args ...uintptr) uint32 {
	result, _, _ := purego.SyscallN(s[name], args...)
	return uint32(result)
}
