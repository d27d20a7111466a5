//go:build (!(linux || windows) || static) && !cudasim

package cuda

import "errors"

// System fails, since this build cannot load a driver.
func System() (Library, error) {
	return nil, errors.New("this build has no CUDA: that needs Linux or Windows, and a build without the tag static")
}
