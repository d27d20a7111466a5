// Package quant describes the GGML number formats and converts them to and from float32.
package quant

import (
	"fmt"
	"strings"
)

// Type is a GGML type id, as stored in a GGUF file.
type Type uint32

// The types that idem computes with.
const (
	F32  Type = 0
	F16  Type = 1
	Q4_0 Type = 2
	Q4_1 Type = 3
	Q5_0 Type = 6
	Q5_1 Type = 7
	Q8_0 Type = 8
	Q4_K Type = 12
	Q5_K Type = 13
	Q6_K Type = 14
	BF16 Type = 30
)

const (
	smallBlock = 32  // weights in a block of Q4_0 to Q8_0
	superBlock = 256 // weights in a block of the K types
)

type geometry struct {
	name           string
	weights, bytes int // in one block
}

var geometries = [...]geometry{
	F32:  {"F32", 1, 4},
	F16:  {"F16", 1, 2},
	BF16: {"BF16", 1, 2},
	Q4_0: {"Q4_0", smallBlock, 18},
	Q4_1: {"Q4_1", smallBlock, 20},
	Q5_0: {"Q5_0", smallBlock, 22},
	Q5_1: {"Q5_1", smallBlock, 24},
	Q8_0: {"Q8_0", smallBlock, 34},
	Q4_K: {"Q4_K", superBlock, 144},
	Q5_K: {"Q5_K", superBlock, 176},
	Q6_K: {"Q6_K", superBlock, 210},
}

// unsupportedNames lets an error say what a file holds.
var unsupportedNames = map[Type]string{
	4: "Q4_2", 5: "Q4_3", 9: "Q8_1", 10: "Q2_K", 11: "Q3_K", 15: "Q8_K",
	16: "IQ2_XXS", 17: "IQ2_XS", 18: "IQ3_XXS", 19: "IQ1_S", 20: "IQ4_NL", 21: "IQ3_S", 22: "IQ2_S",
	23: "IQ4_XS", 24: "I8", 25: "I16", 26: "I32", 27: "I64", 28: "F64", 29: "IQ1_M",
	31: "Q4_0_4_4", 32: "Q4_0_4_8", 33: "Q4_0_8_8", 34: "TQ1_0", 35: "TQ2_0",
	36: "IQ4_NL_4_4", 37: "IQ4_NL_4_8", 38: "IQ4_NL_8_8", 39: "MXFP4", 40: "NVFP4",
	41: "Q1_0", 42: "Q2_0", 142: "PQ2_0", 143: "PTQ1_0",
}

// Supported lists the types that idem computes with, in the order of their ids.
func Supported() []Type {
	var types []Type
	for t := range Type(len(geometries)) {
		if t.IsSupported() {
			types = append(types, t)
		}
	}
	return types
}

// SupportedNames spells Supported as one list, for messages.
func SupportedNames() string {
	var names []string
	for _, t := range Supported() {
		names = append(names, t.String())
	}
	return strings.Join(names, ", ")
}

// Parse returns the supported type with the given name, in any case.
func Parse(name string) (Type, error) {
	for _, t := range Supported() {
		if strings.EqualFold(name, t.String()) {
			return t, nil
		}
	}
	for _, known := range unsupportedNames {
		if strings.EqualFold(name, known) {
			return 0, fmt.Errorf("type %s is not supported; choose one of %s", known, SupportedNames())
		}
	}
	return 0, fmt.Errorf("unknown type %q; choose one of %s", name, SupportedNames())
}

func (t Type) geometry() geometry {
	if t < Type(len(geometries)) {
		return geometries[t]
	}
	return geometry{}
}

func (t Type) String() string {
	if t.IsSupported() {
		return t.geometry().name
	}
	if name, ok := unsupportedNames[t]; ok {
		return name
	}
	return fmt.Sprintf("type %d", uint32(t))
}

// IsSupported reports whether idem computes with t. Only such a type has sizes, Decode and Encode.
func (t Type) IsSupported() bool { return t.geometry().weights != 0 }

// IsFloat reports whether t stores each weight as a plain float.
func (t Type) IsFloat() bool { return t == F32 || t == F16 || t == BF16 }

// BlockSize is the number of weights in one block.
func (t Type) BlockSize() int { return t.geometry().weights }

// BlockBytes is the size of one block.
func (t Type) BlockBytes() int { return t.geometry().bytes }

// RowBytes is the size of n weights, which must be whole blocks.
func (t Type) RowBytes(n int) int { return n / t.BlockSize() * t.BlockBytes() }

// mustHold panics unless n weights are whole blocks that fit in size bytes. Readers check files
// first, so a failure here is the caller's bug.
func (t Type) mustHold(n, size int) {
	if !t.IsSupported() || n%t.BlockSize() != 0 || size < t.RowBytes(n) {
		panic(fmt.Sprintf("quant: %d bytes of %v cannot hold %d weights", size, t, n))
	}
}
