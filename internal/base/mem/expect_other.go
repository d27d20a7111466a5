//go:build !linux

package mem

// Expect is only advice, and here pages are read as they are touched.
func Expect([]byte) {}
