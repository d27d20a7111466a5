//go:build purego || !amd64

package pool

func pause() {}
