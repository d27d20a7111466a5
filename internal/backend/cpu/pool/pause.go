//go:build !purego && (amd64 || arm64)

package pool

// pause leaves the core to its sibling thread for a moment.
func pause()
