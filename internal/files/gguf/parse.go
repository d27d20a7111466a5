package gguf

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/bits"

	"github.com/idem-llm/idem/internal/base/quant"
	"github.com/idem-llm/idem/internal/files/weights"
)

// contents is one parsed file.
type contents struct {
	metadata Metadata
	tensors  []weights.Tensor
	header   []byte
}

func parse(data []byte) (*contents, error) {
	if !bytes.HasPrefix([]byte(magic), data[:min(len(data), len(magic))]) {
		return nil, fmt.Errorf("not a GGUF file: it starts with %q", data[:min(len(data), 16)])
	}
	c := &cursor{data: data}
	c.take(uint64(len(magic)))
	checkVersion(c)
	const leastTensorBytes, leastKeyBytes = 24, 13
	tensorCount := c.count("tensors", MaxTensors, leastTensorBytes)
	keyCount := c.count("metadata keys", MaxKeys, leastKeyBytes)
	if c.err != nil {
		return nil, c.err
	}
	var file contents
	if err := parseMetadata(c, keyCount, &file.metadata); err != nil {
		return nil, err
	}
	alignment, err := file.metadata.alignment()
	if err != nil {
		return nil, err
	}
	if file.tensors, err = parseTensors(c, tensorCount, alignment); err != nil {
		return nil, err
	}
	file.header = data[:c.at]
	return &file, nil
}

// Peek returns a key's value from the first bytes of a file, or nil if they do not hold it.
func Peek(start []byte, key string) any {
	c := &cursor{data: start}
	if string(c.take(uint64(len(magic)))) != magic {
		return nil
	}
	checkVersion(c)
	c.uint64() // the number of tensors
	for keys := c.uint64(); keys > 0 && c.err == nil; keys-- {
		if name, value := c.name(), c.value(); name == key && c.err == nil {
			return value
		}
	}
	return nil
}

func checkVersion(c *cursor) {
	version := c.uint32()
	if swapped := bits.ReverseBytes32(version); swapped >= 1 && swapped <= newestVersion {
		c.fail("big-endian GGUF files are not supported")
	} else if version < oldestVersion || version > newestVersion {
		c.fail("GGUF version %d is not supported, only %d and %d", version, oldestVersion, newestVersion)
	}
}

func parseMetadata(c *cursor, count int, metadata *Metadata) error {
	for range count {
		key := c.name()
		if c.err != nil {
			return c.err
		}
		value := c.value()
		if c.err != nil {
			return fmt.Errorf("metadata key %.100q: %w", key, c.err)
		}
		if metadata.Has(key) {
			return fmt.Errorf("metadata key %.100q appears twice", key)
		}
		metadata.Set(key, value)
	}
	return nil
}

func parseTensors(c *cursor, count, alignment int) ([]weights.Tensor, error) {
	tensors, extents := make([]weights.Tensor, count), make([]weights.Extent, count)
	for i := range tensors {
		tensors[i].Name = c.name()
		if c.err != nil {
			return nil, c.err
		}
		var err error
		if extents[i], err = parseTensor(c, &tensors[i], alignment); err != nil {
			return nil, fmt.Errorf("tensor %.100q: %w", tensors[i].Name, err)
		}
	}
	body := c.data[min(c.at+padding(c.at, alignment), len(c.data)):]
	if err := weights.CheckExtents(extents, len(body)); err != nil {
		return nil, err
	}
	for i, e := range extents {
		tensors[i].Data = body[e.Offset:][:e.Size:e.Size]
	}
	return tensors, nil
}

// parseTensor reads what follows a name in the table of tensors.
func parseTensor(c *cursor, t *weights.Tensor, alignment int) (weights.Extent, error) {
	dimensions := c.uint32()
	if dimensions > MaxDimensions {
		return weights.Extent{}, fmt.Errorf("%d dimensions; the limit is %d", dimensions, MaxDimensions)
	}
	t.Shape = make([]int, dimensions)
	for i := len(t.Shape) - 1; i >= 0; i-- {
		t.Shape[i] = int(min(c.uint64(), math.MaxInt))
	}
	t.Type = quant.Type(c.uint32())
	offset := c.uint64()
	if c.err != nil {
		return weights.Extent{}, c.err
	}
	size, err := weights.Size(t.Type, t.Shape)
	if err == nil && offset%uint64(alignment) != 0 {
		err = errors.New("its offset is not a multiple of the file's alignment")
	}
	return weights.Extent{Name: t.Name, Offset: offset, Size: uint64(size)}, err
}
