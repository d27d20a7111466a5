package packtest

import (
	"encoding/binary"
	"slices"

	"github.com/idem-llm/idem/internal/base/quant"
)

func appendBF16(b []byte, x float32) []byte {
	return binary.LittleEndian.AppendUint16(b, quant.Float32ToBF16(x))
}

func padTo(b []byte, size int) []byte { return append(b, make([]byte, size-len(b))...) }

// cell holds one group of some rows.
func cell(rows []Row, group int) []byte {
	var codes, zeros, scales []byte
	for eight := range slices.Chunk(rows, 8) {
		for column := range eight[0].Groups[group].Codes {
			for pair := range slices.Chunk(eight, 2) {
				codes = append(codes, pair[0].Groups[group].Codes[column]|pair[1].Groups[group].Codes[column]<<4)
			}
		}
	}
	for pair := range slices.Chunk(rows, 2) {
		zeros = append(zeros, pair[0].Groups[group].Zero|pair[1].Groups[group].Zero<<4)
		scales = appendBF16(appendBF16(scales, pair[0].Groups[group].Scale), pair[1].Groups[group].Scale)
	}
	return slices.Concat(codes, padTo(zeros, 64), scales)
}

// tile holds two halves of equal height.
func tile(halves ...[]Row) (b []byte) {
	size := len(cell(halves[0], 0))
	for _, half := range halves {
		var biases []byte
		for _, row := range half {
			biases = appendBF16(biases, row.Bias)
		}
		b = append(b, padTo(biases, size)...)
	}
	if len(halves[0][0].Groups[0].Codes) == 32 {
		b = padTo(b, 4*size)
	}
	for group := range halves[0][0].Groups {
		b = append(append(b, cell(halves[0], group)...), cell(halves[1], group)...)
	}
	return b
}

// Tiles lays a matrix out as in the Token file. Its last row fills up the last tile.
func Tiles(rows []Row) (b []byte) {
	for part := range slices.Chunk(rows, 64) {
		for len(part) < 64 {
			part = append(part, part[len(part)-1])
		}
		b = append(b, tile(part[:32], part[32:])...)
	}
	return b
}

// Units lays gate and up out together.
func Units(gate, up []Row) (b []byte) {
	for ; len(gate) > 0; gate, up = gate[64:], up[64:] {
		b = append(b, tile(slices.Concat(gate[:32], up[:32]), slices.Concat(gate[32:64], up[32:64]))...)
	}
	return b
}
