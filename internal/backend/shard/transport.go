package shard

import "github.com/idem-llm/idem/internal/backend"

// Transport is one ordered series of collectives among all ranks.
type Transport interface {
	backend.Peers
	Size() int
	// Broadcast fills data from rank 0's, which is as long.
	Broadcast(data []byte) error
	// Break makes every call of the job fail, on other ranks at the latest when this process ends.
	Break(cause error)
}

// Links are a rank's transports, which may be used at the same time.
type Links struct {
	Control Transport // for loading models, where a rank may take any time
	Passes  Transport
	Disk    Transport
}

// split cuts the parts of a gather apart.
func split(parts []byte, sizes []int) [][]byte {
	each := make([][]byte, len(sizes))
	for rank, size := range sizes {
		each[rank], parts = parts[:size], parts[size:]
	}
	return each
}
