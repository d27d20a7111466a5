//go:build (!(linux || windows) || !(amd64 || arm64) || static) && !cudasim

package cuda

import "fmt"

// Simulated reports whether System gives the interpreter.
const Simulated = false

// System fails, since this build cannot load a driver.
func System() (Library, error) {
	return nil, fmt.Errorf("%w: this build cannot load its driver, which takes Linux or Windows and no tag static", ErrAbsent)
}
