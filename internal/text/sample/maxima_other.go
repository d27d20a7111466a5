//go:build !amd64 || purego

package sample

func blockMaxima(maxima, values []float32) bool { return blockMaximaGo(maxima, values) }
