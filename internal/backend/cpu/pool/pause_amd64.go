//go:build !purego

package pool

// pause leaves the core to its sibling thread for a moment.
func pause()
