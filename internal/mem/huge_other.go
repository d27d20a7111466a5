//go:build unix && !linux

package mem

func useHugePages([]byte, bool) {}
