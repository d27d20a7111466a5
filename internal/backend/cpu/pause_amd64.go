//go:build !purego

package cpu

// pause leaves the core to its sibling thread for a moment.
func pause()
