//go:build purego || !(amd64 || arm64)

package kernel

func detect() []*Set { return nil }
