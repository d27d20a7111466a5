// Package gguf reads and writes GGUF model files.
//
// A file is a magic word, a version, two counts, the metadata, a table of tensors, and their data.
// Everything is little-endian, and the table gives dimensions innermost first.
package gguf

import "reflect"

// Limits on what a file may claim. A count is also checked against the bytes that remain.
const (
	MaxHeaderBytes = 256 << 20 // the metadata and the table of tensors together
	MaxKeys        = 1 << 16
	MaxTensors     = 1 << 18 // in one file
	MaxArrayLength = 1 << 24
	MaxNameBytes   = 1 << 10 // of a key or a tensor's name
	MaxDimensions  = 4
	MaxAlignment   = 1 << 20
	MaxSplits      = 1 << 12
)

const (
	magic            = "GGUF"
	oldestVersion    = 2
	newestVersion    = 3
	defaultAlignment = 32
)

// Ids of the value types that have no fixed size.
const (
	stringType = 8
	arrayType  = 9
)

// valueTypes holds the Go type of each value type id.
var valueTypes = [...]reflect.Type{
	0:          reflect.TypeFor[uint8](),
	1:          reflect.TypeFor[int8](),
	2:          reflect.TypeFor[uint16](),
	3:          reflect.TypeFor[int16](),
	4:          reflect.TypeFor[uint32](),
	5:          reflect.TypeFor[int32](),
	6:          reflect.TypeFor[float32](),
	7:          reflect.TypeFor[bool](),
	stringType: reflect.TypeFor[string](),
	10:         reflect.TypeFor[uint64](),
	11:         reflect.TypeFor[int64](),
	12:         reflect.TypeFor[float64](),
}

// padding is the distance from offset to the next multiple of alignment, a power of two.
func padding(offset, alignment int) int { return -offset & (alignment - 1) }
