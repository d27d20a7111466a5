package gguf

import (
	"encoding/binary"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/idem-llm/idem/internal/base/quant"
	"github.com/idem-llm/idem/internal/files/weights"
)

// raw spells a file without the writer: an int is 32 bits, and a string has its length first.
func raw(fields ...any) []byte {
	var b []byte
	for _, field := range fields {
		switch field := field.(type) {
		case string:
			b = appendString(b, field)
		case int:
			b = binary.LittleEndian.AppendUint32(b, uint32(field))
		default:
			b = must(binary.Append(b, binary.LittleEndian, field))
		}
	}
	return b
}

func start(tensors, keys uint64) []byte { return raw([]byte("GGUF"), 3, tensors, keys) }

func tableEntry(name string, kind int, offset uint64, dimensions ...uint64) []byte {
	return raw(name, len(dimensions), dimensions, kind, offset)
}

var badFiles = map[string][]byte{
	"not a GGUF file":               []byte("PK\x03\x04 an archive"),
	"version 1 is not":              raw([]byte("GGUF"), 1),
	"version 4 is not":              raw([]byte("GGUF"), 4),
	"big-endian":                    raw([]byte("GGUF"), 3<<24),
	"tensors; the limit":            start(1<<61, 0),
	"metadata keys; the limit":      start(0, math.MaxUint64),
	"truncated":                     start(1000, 0),
	"bytes in a name":               raw(start(0, 1), uint64(1<<40)),
	"the header claims more":        raw(start(0, 1), "k", 8, uint64(math.MaxUint64)),
	"array entries; the limit":      raw(start(0, 1), "k", 9, 10, uint64(1<<61)),
	`"k": the file is truncated`:    raw(start(0, 1), "k", 9, 8, uint64(1<<20)),
	"arrays of arrays":              raw(start(0, 1), "k", 9, 9, uint64(1)),
	"unknown value type 13":         raw(start(0, 1), "k", 13),
	`key "k" appears twice`:         raw(start(0, 2), "k", 4, 1, "k", 4, 2),
	"alignment is 0":                raw(start(0, 1), "general.alignment", 4, 0),
	"alignment is 48":               raw(start(0, 1), "general.alignment", 4, 48),
	"5 dimensions":                  raw(start(1, 0), tableEntry("t", 0, 0, 1, 1, 1, 1, 1)),
	`"t": Q8_K is not supported`:    raw(start(1, 0), tableEntry("t", 15, 0, 256)),
	`"t": type 77 is not supported`: raw(start(1, 0), tableEntry("t", 77, 0, 256)),
	"shape [0] does not hold":       raw(start(1, 0), tableEntry("t", 0, 0, 0)),
	"4294967296] does not hold":     raw(start(1, 0), tableEntry("t", 0, 0, 1<<32, 1<<32)),
	"not whole Q4_0 blocks":         raw(start(1, 0), tableEntry("t", 2, 0, 16, 2)),
	"not a multiple":                raw(start(1, 0), tableEntry("t", 0, 4, 1)),
	`the end of tensor "t"`:         raw(start(1, 0), tableEntry("t", 0, math.MaxUint64-31, 8)),
	`"t" and "u" overlap`:           raw(start(2, 0), tableEntry("t", 0, 0, 9), tableEntry("u", 0, 32, 1)),
	`tensor "t" appears twice`:      raw(start(2, 0), tableEntry("t", 0, 0, 1), tableEntry("t", 0, 32, 1)),
	"splits; the limit":             raw(start(0, 1), "split.count", 4, 1<<30),
}

func TestBadFilesAreRefusedByName(t *testing.T) {
	path := filepath.Join(t.TempDir(), "bad.gguf")
	for want, file := range badFiles {
		check(t, os.WriteFile(path, raw(file, make([]byte, 128)), 0o600))
		_, err := Open(path)
		wantError(t, err, path, want)
	}
}

func TestStatedLimits(t *testing.T) {
	for limit, file := range map[string][]byte{
		"262145 tensors; the limit is 262144":           start(262_145, 0),
		"65537 metadata keys; the limit is 65536":       start(0, 65_537),
		"1025 bytes in a name; the limit is 1024":       raw(start(0, 1), uint64(1025)),
		"16777217 array entries; the limit is 16777216": raw(start(0, 1), "k", 9, 0, uint64(16_777_217)),
		"the limit of 268435456 bytes":                  raw(start(0, 1), "k", 8, uint64(256<<20)),
		"4097 splits; the limit is 4096":                raw(start(0, 1), "split.count", 4, 4097),
	} {
		path := filepath.Join(t.TempDir(), "large.gguf")
		check(t, os.WriteFile(path, raw(file, make([]byte, 128)), 0o600))
		_, err := Open(path)
		wantError(t, err, path, limit)
	}
}

func TestVersion2AndDimensionOrder(t *testing.T) {
	header := raw([]byte("GGUF"), 2, uint64(1), uint64(0), tableEntry("t", 1, 0, 3, 2))
	file := must(parse(raw(header, make([]byte, 96-len(header)), []byte("abcdefghijkl"))))
	if got := file.tensors[0]; got.Type != quant.F16 || !slices.Equal(got.Shape, []int{2, 3}) || string(got.Data) != "abcdefghijkl" {
		t.Errorf("got %v", got)
	}
}

// wholeFile has no padding at its end.
func wholeFile(t testing.TB) []byte {
	path := filepath.Join(t.TempDir(), "m.gguf")
	check(t, Write(path, everyValue(), []TensorSpec{spec("a", quant.Q4_0, 32), spec("b", quant.F32, 2, 4)}))
	return must(os.ReadFile(path))
}

func TestEveryCutIsReportedAsTruncation(t *testing.T) {
	file := wholeFile(t)
	for n := range file {
		_, err := parse(file[:n])
		wantError(t, err, "truncated")
	}
}

func FuzzParse(f *testing.F) {
	f.Add(wholeFile(f))
	for _, file := range badFiles {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := parse(data)
		if err != nil {
			return
		}
		total := len(file.header)
		for _, tensor := range file.tensors {
			if size, err := weights.Size(tensor.Type, tensor.Shape); err != nil || size != len(tensor.Data) {
				t.Errorf("%v %v has %d bytes: %v", tensor.Type, tensor.Shape, len(tensor.Data), err)
			}
			total += len(tensor.Data)
		}
		if total > len(data) {
			t.Errorf("%d bytes were found in %d", total, len(data))
		}
		if _, _, err := encodeHeader(&file.metadata, nil, defaultAlignment); err != nil {
			t.Errorf("the metadata cannot be written back: %v", err)
		}
	})
}
