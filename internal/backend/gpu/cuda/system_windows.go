//go:build (amd64 || arm64) && !static && !cudasim

package cuda

import "golang.org/x/sys/windows"

// openLibrary looks only in the system's folder, where no download can have put another.
func openLibrary() (lookUp func(name string) (uintptr, error), err error) {
	handle, err := windows.LoadLibraryEx("nvcuda.dll", 0, windows.LOAD_LIBRARY_SEARCH_SYSTEM32)
	return func(name string) (uintptr, error) { return windows.GetProcAddress(handle, name) }, err
}
