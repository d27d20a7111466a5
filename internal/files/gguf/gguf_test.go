package gguf

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/base/quant"
	"github.com/idem-llm/idem/internal/files/weights"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got %v, want one line with %q", err, part)
		}
	}
}

func content(name string, kind quant.Type, shape []int) []byte {
	size := must(weights.Size(kind, shape))
	return bytes.Repeat([]byte(name), size)[:size]
}

func spec(name string, kind quant.Type, shape ...int) TensorSpec {
	return TensorSpec{name, kind, shape, func(w io.Writer) error {
		_, err := w.Write(content(name, kind, shape))
		return err
	}}
}

func everyValue() *Metadata {
	var m Metadata
	for _, value := range []any{
		uint8(200), int8(-3), uint16(60000), int16(-4), uint32(1 << 31), int32(-5), uint64(math.MaxUint64), int64(-6),
		float32(0.5), 0.25, true, "héllo",
		[]uint8{1}, []int8{-1}, []uint16{2}, []int16{}, []uint32{3, 4}, []int32{-3, 4}, []uint64{5}, []int64{-5},
		[]float32{1.5}, []float64{2.5}, []bool{true, false}, []string{"a", "", "bc"},
	} {
		m.Set(fmt.Sprintf("%T", value), value)
	}
	return &m
}

func TestRoundTrip(t *testing.T) {
	specs := []TensorSpec{spec("c", quant.F16, 3), spec("a", quant.Q4_K, 2, 512), spec("b", quant.Q8_0, 2, 3, 32)}
	for _, alignment := range []uint32{0, 8, 4096} {
		metadata, path := everyValue(), filepath.Join(t.TempDir(), "m.gguf")
		if alignment != 0 {
			metadata.Set("general.alignment", alignment)
		}
		check(t, Write(path, metadata, specs))
		f := must(Open(path))
		if !slices.Equal(f.Names(), []string{"a", "b", "c"}) || !slices.Equal(f.Files(), []string{path}) {
			t.Errorf("names %v in %v", f.Names(), f.Files())
		}
		for _, s := range specs {
			want := weights.Tensor{Name: s.Name, Type: s.Type, Shape: s.Shape, Data: content(s.Name, s.Type, s.Shape)}
			if got := must(f.Tensor(s.Name)); !reflect.DeepEqual(got, want) {
				t.Errorf("got %v, want %v", got, want)
			}
		}
		if _, err := f.Tensor("d"); !errors.Is(err, weights.ErrNoTensor) {
			t.Errorf("a missing tensor gives %v", err)
		}
		check(t, f.Close())
		if !reflect.DeepEqual(&f.Metadata, metadata) {
			t.Errorf("after Close the metadata is %v, want %v", f.Metadata, metadata)
		}
	}
}

func TestGetters(t *testing.T) {
	m := everyValue()
	got := []any{must(m.Int("uint32")), must(m.Int("int8")), must(m.Strings("[]string"))}
	if want := []any{1 << 31, -3, []string{"a", "", "bc"}}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	_, err := m.Int("uint64")
	wantError(t, err, `"uint64"`, "below 2^63")
	_, err = m.Strings("bool")
	wantError(t, err, "holds a bool, not an array of strings")
	_, err = m.Int("absent")
	wantError(t, err, `"absent" is missing`)
}

func TestFailedWriteKeepsTheOldFile(t *testing.T) {
	var badValue Metadata
	badValue.Set("n", 7)
	for want, c := range map[string]struct {
		metadata Metadata
		tensors  []TensorSpec
	}{
		"no type for a int": {metadata: badValue},
		"appears twice":     {tensors: []TensorSpec{spec("a", quant.F32, 1), spec("a", quant.F32, 1)}},
		"not whole Q8_0":    {tensors: []TensorSpec{{"a", quant.Q8_0, []int{32, 33}, nil}}},
		"got 4 bytes":       {tensors: []TensorSpec{{"a", quant.F32, []int{2}, spec("a", quant.F32, 1).Data}}},
		"closed pipe":       {tensors: []TensorSpec{{"a", quant.F32, []int{2}, func(io.Writer) error { return io.ErrClosedPipe }}}},
	} {
		dir := t.TempDir()
		path := filepath.Join(dir, "m.gguf")
		check(t, os.WriteFile(path, []byte("old"), 0o600))
		wantError(t, Write(path, &c.metadata, c.tensors), path, want)
		if left := must(os.ReadDir(dir)); len(left) != 1 || string(must(os.ReadFile(path))) != "old" {
			t.Errorf("%s: the folder now holds %v", want, left)
		}
	}
}

func TestSplitSets(t *testing.T) {
	dir := t.TempDir()
	path := func(part int) string { return filepath.Join(dir, fmt.Sprintf("m-%05d-of-00003.gguf", part)) }
	write := func(part, number int, tensors ...TensorSpec) {
		var m Metadata
		m.Set(splitNumberKey, uint16(number))
		m.Set(splitCountKey, uint16(3))
		m.Set(splitTensorsKey, int32(2))
		check(t, Write(path(part), &m, tensors))
	}
	refused := func(first string, parts ...string) {
		t.Helper()
		_, err := Open(first)
		wantError(t, err, parts...)
	}
	write(1, 0)
	write(2, 1, spec("a", quant.F32, 2))
	refused(path(1), path(3))
	write(3, 1, spec("b", quant.F32, 2))
	refused(path(1), path(3), "holds part 2 of 3")
	write(3, 2, spec("a", quant.F32, 2))
	refused(path(1), path(3), "appears twice")
	write(3, 2)
	refused(path(1), "should hold 2 tensors but has 1")
	write(3, 2, spec("b", quant.F32, 2))
	refused(path(2), "-00001-of-00003.gguf")

	f := must(Open(path(1)))
	if got := string(must(f.Tensor("b")).Data); got != "bbbbbbbb" || len(f.Names()) != 2 || len(f.Files()) != 3 {
		t.Errorf("b is %q among %v in %v", got, f.Names(), f.Files())
	}
	check(t, f.Close())
	renamed := filepath.Join(dir, "m.gguf")
	check(t, os.Rename(path(1), renamed))
	refused(renamed, "its name must end in")
}

func BenchmarkOpenVocabulary(b *testing.B) {
	tokens := make([]string, 248_320)
	for i := range tokens {
		tokens[i] = strconv.Itoa(i)
	}
	var m Metadata
	m.Set("tokens", tokens)
	m.Set("merges", tokens)
	m.Set("types", make([]int32, len(tokens)))
	path := filepath.Join(b.TempDir(), "m.gguf")
	check(b, Write(path, &m, nil))
	b.ReportAllocs()
	for b.Loop() {
		check(b, must(Open(path)).Close())
	}
}
