package shard

import "sync/atomic"

// Traffic counts passes, the collectives in and between them, and the bytes that those bring rank 0.
type Traffic struct {
	Passes      int64 `json:"passes"`
	Collectives int64 `json:"collectives"`
	Bytes       int64 `json:"bytes_received"`
}

// TakeTraffic returns the counts since it was last called.
func (j *Job) TakeTraffic() Traffic {
	return Traffic{j.traffic.passes.Swap(0), j.traffic.collectives.Swap(0), j.traffic.bytes.Swap(0)}
}

type counter struct {
	Transport
	passes, collectives, bytes atomic.Int64
}

func (c *counter) count(received int) {
	c.collectives.Add(1)
	c.bytes.Add(int64(received))
}

func (c *counter) Broadcast(data []byte) error {
	c.count(0)
	return c.Transport.Broadcast(data)
}

func (c *counter) AllGather(parts []byte, sizes []int) error {
	c.count(len(parts) - sizes[0])
	return c.Transport.AllGather(parts, sizes)
}

func (c *counter) Gather(parts []byte, sizes []int) error {
	c.count(len(parts) - sizes[0])
	return c.Transport.Gather(parts, sizes)
}
