//go:build (amd64 || arm64) && !static && !cudasim

package cuda

import "github.com/ebitengine/purego"

func openLibrary() (lookUp func(name string) (uintptr, error), err error) {
	handle, err := purego.Dlopen("libcuda.so.1", purego.RTLD_NOW|purego.RTLD_LOCAL)
	return func(name string) (uintptr, error) { return purego.Dlsym(handle, name) }, err
}
