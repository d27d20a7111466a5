package ryzen

import (
	"fmt"
	"strings"

	"github.com/idem-llm/idem/internal/files/onnx"
)

const (
	tokenPattern = "dd_metastate_Llm_Token_*.fconst"
	importable   = "a 1.8 or 1.9 NPU pack"
)

// IsPack reports whether a path is a folder from AMD's tools, of whichever kind, with no weights that
// could be run as they are.
func IsPack(path string) bool {
	d := folder(path)
	return path != "" && (d.has("dd_metastate_*") || d.has(genaiName) || d.has("*.onnx")) && !d.has("*.safetensors")
}

// Hint is the error for a pack that is named where a model is wanted. It is nil for anything else.
func Hint(path string) error {
	if !IsPack(path) {
		return nil
	}
	if strings.ContainsAny(path, " \t") {
		path = `"` + path + `"`
	}
	return fmt.Errorf("%s is a Ryzen AI pack, which has to be imported first: run `idem import %s -o model.gguf`, and then use model.gguf", path, path)
}

// findTokenFile also tells whether the name is that of version 1.9.
func (d folder) findTokenFile(graph *onnx.Graph) (name string, marked bool, err error) {
	if d.has("embedding.onnx") || d.has("embedding") && d.has("decoder") {
		return "", false, refuse(UnsupportedKind, string(d), importable, "a composite pack, with a graph of its own for the embedding")
	}
	names := d.names(".", tokenPattern)
	if len(names) == 0 {
		return "", false, d.explainNoTokenFile(graph)
	}
	if len(names) > 1 {
		return "", false, refuse(AmbiguousTokenFile, string(d), "one "+tokenPattern, strings.Join(names, " and "))
	}
	name = names[0]
	marked = strings.HasPrefix(name, "dd_metastate_Llm_Token_aie2_")
	if strings.Contains(name, "MatMulNBits") || !marked && !strings.HasPrefix(name, "dd_metastate_Llm_Token_Token_") {
		return "", false, refuse(UnsupportedKind, name, importable, "the file name of another version")
	}
	return name, marked, nil
}

func (d folder) explainNoTokenFile(graph *onnx.Graph) error {
	var packed, plain bool
	if graph != nil {
		for name, t := range graph.Tensors {
			packed = packed || strings.HasSuffix(name, ".qweight.packed")
			plain = plain || strings.Contains(name, "layers.") && strings.HasSuffix(name, ".qweight") && len(t.Dims) == 3
		}
	}
	switch {
	case packed:
		return refuse(UnsupportedKind, string(d), importable, "a 1.9 pack of packed blobs, whose layout is unknown")
	case plain:
		return refuse(UnsupportedKind, string(d), importable, "a plain graph, as in the hybrid packs up to 1.7.1")
	case d.has("model.bin"):
		return refuse(UnsupportedKind, string(d), importable, "a 1.8 hybrid pack, whose model.bin has an unknown format")
	}
	found := "none"
	if others := d.names(".", "*.fconst"); others != nil {
		found = "only " + strings.Join(others[:min(len(others), 3)], ", ")
	}
	return refuse(NoTokenFile, string(d), "a file "+tokenPattern, found)
}
