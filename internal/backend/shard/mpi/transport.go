// Package mpi binds the few collectives that a job needs. It uses cgo, so it is built only with the tag
// mpi; otherwise Init says how to get such a binary.
package mpi

import "time"

// Transport is one communicator. Its methods are those of shard.Transport.
type Transport interface {
	Rank() int
	Size() int
	Broadcast(data []byte) error
	AllGather(parts []byte, sizes []int) error
	Gather(parts []byte, sizes []int) error
	Break(cause error)
}

// Patience is how a transport waits for other ranks.
type Patience struct {
	// These are how long it keeps its core. After that it sleeps between looks, for a small part of the
	// time that it has waited. Data moves only during a look.
	BroadcastSpin, GatherSpin time.Duration
	// Limit, if positive, is when it gives up and breaks the job. Waiting for a broadcast has none.
	Limit time.Duration
}
