package onnx

import (
	"encoding/hex"
	"reflect"
	"strings"
	"testing"
)

// sample was serialised by the onnx package for Python. It is an If whose else branch has a placeholder w,
// and whose then branch has a MatMulNBits, w in an external file, and s as raw data.
const sample = "080e3afb010af5010a0163120179220249662a1e0a0b656c73655f6272616e6368320c1201652a0708001002420177a001052ac8010a0b" +
	"7468656e5f6272616e636832b5010a5d0a01780a01770a01730a001201791a0468656164220b4d61744d756c4e426974732a080a014b18" +
	"20a001022a090a014e18ac02a001022a0f0a05616c706861150000003fa001012a140a046178697318ffffffffffffffffff01a0010212" +
	"01742a4208ac020801081010024201776a120a086c6f636174696f6e1206772e646174616a0e0a066f66667365741204343039366a0e0a" +
	"066c656e67746812043438303070012a0d0802100a4201734a0441424344a001051201674202101d"

func decode(text string) []byte {
	data, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		panic(err)
	}
	return data
}

func TestParse(t *testing.T) {
	data := decode(sample)
	g, err := Parse(data)
	if err != nil {
		t.Fatal(err)
	}
	want := &Graph{
		Nodes: []Node{
			{Name: "head", Op: "MatMulNBits", Inputs: []string{"x", "w", "s", ""}, Ints: map[string]int{"K": 32, "N": 300, "axis": -1}},
			{Op: "If", Inputs: []string{"c"}},
		},
		Tensors: map[string]Tensor{
			"w": {Type: Uint8, Dims: []int{300, 1, 16}, Location: "w.data", Offset: 4096, Size: 4800},
			"s": {Type: Float16, Dims: []int{2}, Offset: strings.Index(string(data), "ABCD"), Size: 4},
		},
	}
	if !reflect.DeepEqual(g, want) {
		t.Errorf("got %+v\nwant %+v", g, want)
	}
}

func TestPackedDimensionsAndAnUnstatedLength(t *testing.T) {
	g, err := Parse(decode("3a1c 2a1a 0a020203 1001 420174 7001 6a0d 0a08 6c6f636174696f6e 120166"))
	if want := (Tensor{Type: Float32, Dims: []int{2, 3}, Location: "f", Size: 24}); err != nil || !reflect.DeepEqual(g.Tensors["t"], want) {
		t.Errorf("got %+v, %v", g, err)
	}
}

func nested(depth int) []byte {
	var graph []byte
	for range depth - 1 {
		for _, key := range []byte{0x32, 0x2a, 0x0a} {
			graph = append([]byte{key, byte(len(graph))}, graph...)
		}
	}
	return append([]byte{0x3a, byte(len(graph))}, graph...)
}

var malformed = map[string][]byte{
	"no graph": decode("0801"),
	"byte 1, a field is malformed: unexpected EOF": decode("0880"),
	"byte 3, a field is malformed: unexpected EOF": decode("0801 3a05 00"),
	"invalid field number":                         decode("0000"),
	"reserved wire type":                           decode("0f"),
	"nested more than 8":                           nested(maxDepth + 1),
	"more than 2814749767106":                      decode("3a0e 2a0c 088080808008 088080808008"),
	"names no file":                                decode("3a06 2a04 0801 7001"),
	`offset "-1"`:                                  decode("3a10 2a0e 6a0c 0a06 6f6666736574 1202 2d31"),
}

func TestMalformedModelsAreRefused(t *testing.T) {
	for says, data := range malformed {
		if _, err := Parse(data); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
	if _, err := Parse(nested(maxDepth)); err != nil {
		t.Error(err)
	}
	if _, err := Parse([]byte(strings.Repeat("\x08\x01", maxNumbers))); err == nil || !strings.Contains(err.Error(), "numbers") {
		t.Errorf("an endless file: got %v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(decode(sample))
	for _, data := range malformed {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		g, err := Parse(data)
		if err != nil {
			return
		}
		for name, tensor := range g.Tensors {
			inside := tensor.Location != "" || tensor.Offset+tensor.Size <= len(data)
			if tensor.Offset < 0 || tensor.Size < 0 || tensor.Offset+tensor.Size < 0 || len(tensor.Dims) == 0 || !inside {
				t.Errorf("%q is %+v in a file of %d bytes", name, tensor, len(data))
			}
		}
	})
}
