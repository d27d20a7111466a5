package shard

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"slices"
)

// frameBytes is the length of a first broadcast. It holds a decoding step's whole batch.
const frameBytes = 512

// orders is a stream of values from rank 0 to the others.
type orders struct {
	Transport
	stream  bytes.Buffer
	encoder *gob.Encoder
	decoder *gob.Decoder
	frame   []byte
}

func newOrders(t Transport) *orders {
	o := &orders{Transport: t, frame: make([]byte, frameBytes)}
	o.encoder, o.decoder = gob.NewEncoder(&o.stream), gob.NewDecoder(&o.stream)
	return o
}

// pass sends what order points to from rank 0, and on the others reads into it. There it must be zero.
func (o *orders) pass(order any) error {
	const header = 4
	leads := o.Rank() == 0
	o.stream.Reset()
	if leads {
		if err := o.encoder.Encode(order); err != nil {
			return err
		}
		o.frame = append(binary.LittleEndian.AppendUint32(o.frame[:0], uint32(o.stream.Len())), o.stream.Bytes()...)
	}
	err := o.Broadcast(o.frame[:frameBytes])
	if err != nil {
		return err
	}
	size := header + int(binary.LittleEndian.Uint32(o.frame))
	if size > frameBytes {
		o.frame = slices.Grow(o.frame[:frameBytes], size-frameBytes)
		err = o.Broadcast(o.frame[frameBytes:size])
	}
	if err != nil || leads {
		return err
	}
	o.stream.Write(o.frame[header:size])
	return o.decoder.Decode(order)
}

// allGatherBytes gives every rank the bytes of each, whatever their lengths.
func allGatherBytes(t Transport, own []byte) ([][]byte, error) {
	const header = 4
	headers, sizes := make([]byte, header*t.Size()), slices.Repeat([]int{header}, t.Size())
	binary.LittleEndian.PutUint32(headers[header*t.Rank():], uint32(len(own)))
	if err := t.AllGather(headers, sizes); err != nil {
		return nil, err
	}
	total := 0
	for rank := range sizes {
		sizes[rank] = int(binary.LittleEndian.Uint32(headers[header*rank:]))
		total += sizes[rank]
	}
	parts := make([]byte, total)
	each := split(parts, sizes)
	copy(each[t.Rank()], own)
	return each, t.AllGather(parts, sizes)
}

// allGatherValues gives every rank the value of each.
func allGatherValues[T any](t Transport, own T) ([]T, error) {
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(own); err != nil {
		return nil, err
	}
	each, err := allGatherBytes(t, encoded.Bytes())
	all := make([]T, t.Size())
	for rank := 0; rank < len(all) && err == nil; rank++ {
		err = gob.NewDecoder(bytes.NewReader(each[rank])).Decode(&all[rank])
	}
	return all, err
}
