//go:build !purego

package sample

// blockMaxima is blockMaximaGo in SSE2, which every amd64 CPU has. Go's max is slow there.
//
//go:noescape
func blockMaxima(maxima, values []float32) bool
