package safetensors

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/base/quant"
	"github.com/idem-llm/idem/internal/files/weights"
)

func checkpoint(header string) string {
	return string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + "0123456789abcdef"
}

var (
	first = checkpoint(`{"__metadata__":{"format":"pt"},
		"w":{"dtype":"BF16","shape":[2,3],"data_offsets":[4,16]},
		"fp8":{"dtype":"F8_E4M3","shape":[2],"data_offsets":[0,2]},
		"short":{"dtype":"F32","shape":[1],"data_offsets":[2,4]}}  `)
	second = checkpoint(`{"v":{"dtype":"F32","shape":[],"data_offsets":[0,4]}}`)
)

func folder(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func open(t *testing.T, files map[string]string) *File {
	t.Helper()
	f, err := Open(folder(t, files))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := f.Close(); err != nil {
			t.Error(err)
		}
	})
	return f
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got %v, want one line with %q", err, part)
		}
	}
}

func TestSingleFile(t *testing.T) {
	f := open(t, map[string]string{singleName: first})
	if !slices.Equal(f.Names(), []string{"fp8", "short", "w"}) {
		t.Errorf("names %v", f.Names())
	}
	want := weights.Tensor{Name: "w", Type: quant.BF16, Shape: []int{2, 3}, Data: []byte("456789abcdef")}
	if got, err := f.Tensor("w"); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	_, err := f.Tensor("fp8")
	wantError(t, err, singleName, `"fp8"`, "F8_E4M3")
	_, err = f.Tensor("short")
	wantError(t, err, "takes 4 bytes, but the file gives it 2")
	if _, err = f.Tensor("absent"); !errors.Is(err, weights.ErrNoTensor) {
		t.Errorf("a missing tensor gives %v", err)
	}
}

func TestShards(t *testing.T) {
	f := open(t, map[string]string{indexName: `{"weight_map":{"w":"one","v":"two"}}`, "one": first, "two": second})
	v, err := f.Tensor("v")
	if err != nil || string(v.Data) != "0123" || !slices.Equal(f.Names(), []string{"v", "w"}) || len(f.Files()) != 2 {
		t.Errorf("v is %v, %v, among %v in %v", v, err, f.Names(), f.Files())
	}
}

// Or else a short index could have one large header parsed a million times.
func TestAShardIsOpenedOnceHoweverItIsSpelled(t *testing.T) {
	f := open(t, map[string]string{indexName: `{"weight_map":{"w":"one","fp8":"./one","short":"a/../one"}}`, "one": first})
	if len(f.Names()) != 3 || len(f.Files()) != 1 {
		t.Errorf("%v lie in %v", f.Names(), f.Files())
	}
}

func TestLimits(t *testing.T) {
	var header strings.Builder
	for i := range 262_145 {
		fmt.Fprintf(&header, `,"%d":{"shape":[],"data_offsets":[0,0]}`, i)
	}
	_, err := parse([]byte(checkpoint("{" + header.String()[1:] + "}")))
	wantError(t, err, "the limit of 262144 tensors")
	_, err = parse(append(binary.LittleEndian.AppendUint64(nil, 64<<20+1), '{'))
	wantError(t, err, "the limit is 67108864")
	_, err = parseIndex(make([]byte, 64<<20+1))
	wantError(t, err, "the limit is 67108864")
}

var badIndexes = map[string]string{
	`{"weight_map":{"w":"two"}}`:         "two: this shard is missing",
	`{"weight_map":{"v":"one"}}`:         `one: tensor "v" is missing`,
	`{"weight_map":{"w":"../one"}}`:      "inside the model's folder",
	`{"weight_map":{"w":"a/../../one"}}`: "inside the model's folder",
	`{"weight_map":{"w":"/one"}}`:        "inside the model's folder",
	`{"weight_map":{"w":""}}`:            "inside the model's folder",
	`{"weight_map":{"w":"o`:              "truncated or malformed",
	`{}`:                                 "no weight_map",
	`<html>`:                             indexName + ": this is an HTML page",
}

func TestBadIndexesAreRefused(t *testing.T) {
	for index, want := range badIndexes {
		_, err := Open(folder(t, map[string]string{indexName: index, "one": first}))
		wantError(t, err, want)
	}
	_, err := Open(folder(t, map[string]string{"pytorch_model.bin": "PK"}))
	wantError(t, err, "found neither")
}

var badFiles = map[string]string{
	"version https://git-lfs.github.com/spec/v1":                                                  "Git LFS pointer",
	"PK\x03\x04 an archive":                                                                       "not a safetensors file",
	"\xff\xff\xff\xff\xff\xff\xff\xff{}":                                                          "the limit is",
	checkpoint(`{"w":`):                                                                           "not valid JSON",
	checkpoint(`{"w":null}`):                                                                      "malformed",
	checkpoint(`{"w":{"shape":[1],"data_offsets":[4,0]}}`):                                        "malformed",
	checkpoint(`{"w":{"shape":[1],"data_offsets":[-4,0]}}`):                                       "malformed",
	checkpoint(`{"w":{"shape":[1],"data_offsets":[0,17]}}`):                                       `the end of tensor "w"`,
	checkpoint(`{"w":{"shape":[1,1,1,1,1,1,1,1,1],"data_offsets":[0,4]}}`):                        "9 dimensions",
	checkpoint(`{"w":{"shape":[1],"data_offsets":[0,4]},"w":{"shape":[1],"data_offsets":[4,8]}}`): "appears twice",
	checkpoint(`{"v":{"shape":[1],"data_offsets":[0,4]},"w":{"shape":[1],"data_offsets":[3,7]}}`): "overlap",
}

func TestBadFilesAreRefusedByName(t *testing.T) {
	for file, want := range badFiles {
		_, err := Open(folder(t, map[string]string{singleName: file}))
		wantError(t, err, singleName, want)
	}
}

func TestEveryCutIsReportedAsTruncation(t *testing.T) {
	for n := range len(first) {
		_, err := parse([]byte(first[:n]))
		wantError(t, err, "truncated")
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(first))
	for file := range badFiles {
		f.Add([]byte(file))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		entries, _ := parse(data)
		total := 0
		for name, e := range entries {
			if tensor, err := e.tensor(name); err == nil {
				total += len(tensor.Data)
			}
		}
		if total > len(data) {
			t.Errorf("%d bytes were found in %d", total, len(data))
		}
	})
}

func FuzzParseIndex(f *testing.F) {
	for index := range badIndexes {
		f.Add([]byte(index))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		shards, _ := parseIndex(data)
		for shard := range shards {
			if dir, end := filepath.Join("models", "m"), string(filepath.Separator); !strings.HasPrefix(filepath.Join(dir, shard)+end, dir+end) {
				t.Errorf("%q leaves the folder", shard)
			}
		}
	})
}
