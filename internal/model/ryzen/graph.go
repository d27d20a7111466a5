package ryzen

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/idem-llm/idem/internal/base/mem"
	"github.com/idem-llm/idem/internal/base/quant"
	"github.com/idem-llm/idem/internal/files/onnx"
	"github.com/idem-llm/idem/internal/files/weights"
)

const embeddingName = "model.embed_tokens.weight"

var floatTypes = map[onnx.DataType]quant.Type{onnx.Float32: quant.F32, onnx.Float16: quant.F16, onnx.BFloat16: quant.BF16}

// graph is a pack's ONNX model, which has the embedding and sometimes the head.
type graph struct {
	*onnx.Graph
	name string
	open func(name string) (*blob, error)
}

func parseGraph(d folder, name string) (*onnx.Graph, error) {
	place := fmt.Sprintf("%.100q", name)
	path, err := d.path(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, refuse(NoEmbedding, place, "the graph, which holds the embedding", "no such file")
	}
	var mapping *weights.Mapping
	if err == nil {
		mapping, err = weights.Map(path)
	}
	var g *onnx.Graph
	if err == nil {
		err = mem.Guard(func() (err error) {
			g, err = onnx.Parse(mapping.Bytes())
			return err
		})
		err = errors.Join(err, mapping.Close())
	}
	if err != nil {
		return nil, refuse(BadGraph, place, "an ONNX model in the pack", fmt.Sprint("that ", err))
	}
	return g, nil
}

// region is the bytes of an initializer.
type region struct {
	file   *blob
	offset int
}

// locate checks that an initializer has exactly size bytes, and that they are there.
func (g graph) locate(name string, size int) (region, error) {
	t, place := g.Tensors[name], fmt.Sprintf("%.100q", name)
	if t.Size != size {
		return region{}, refuse(BadGraph, place, fmt.Sprint(size, " bytes"), t.Size)
	}
	path := g.name
	if t.Location != "" {
		path = filepath.Join(filepath.Dir(g.name), t.Location)
	}
	err := errOutside
	var file *blob
	if t.Location == "" || filepath.IsLocal(t.Location) {
		file, err = g.open(path)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist) && name == embeddingName:
		return region{}, refuse(NoEmbedding, place, fmt.Sprintf("its bytes in %.100q", path), "no such file")
	case err != nil:
		return region{}, refuse(BadGraph, place, fmt.Sprintf("its bytes in %.100q", t.Location), fmt.Sprint("that ", err))
	case !file.holds(t.Offset, size):
		return region{}, refuse(BadGraph, place, fmt.Sprintf("%d bytes in %s", t.Offset+size, path), file.size)
	}
	return region{file, t.Offset}, nil
}

// floats is an initializer of any float type.
type floats struct {
	region
	kind quant.Type
}

func (g graph) floats(name string, count int) (f floats, err error) {
	t := g.Tensors[name]
	if _, ok := floatTypes[t.Type]; !ok {
		return f, refuse(BadGraph, fmt.Sprintf("%.100q", name), "floats", fmt.Sprint("the data type ", t.Type))
	}
	f.kind = floatTypes[t.Type]
	f.region, err = g.locate(name, count*t.Type.Size())
	return f, err
}

// read decodes len(dst) values from the first on.
func (f floats) read(dst []float32, first int) {
	quant.Decode(f.kind, dst, f.file.bytes(f.offset+f.kind.RowBytes(first), f.kind.RowBytes(len(dst))))
}

func (g graph) embedding(sh geometry) (floats, error) {
	t, ok := g.Tensors[embeddingName]
	if !ok {
		return floats{}, refuse(NoEmbedding, g.name, "the initializer "+embeddingName, "none that has bytes")
	}
	if want := []int{sh.vocab, sh.width}; !slices.Equal(t.Dims, want) {
		return floats{}, refuse(DeclaredShapeMismatch, embeddingName, want, t.Dims)
	}
	return g.floats(embeddingName, sh.vocab*sh.width)
}

// The inputs of a MatMulNBits node, after the activations.
const (
	inputCodes = iota + 1
	inputScales
	inputZeros
	inputGroupIndex
	inputBias
)

// head returns the product of the head's shape that has real weights, or nil.
func (g graph) head(sh geometry) (*matrix, error) {
	for _, n := range g.Nodes {
		inputs := make([]string, inputBias+1)
		copy(inputs, n.Inputs)
		if _, real := g.Tensors[inputs[inputCodes]]; real && n.Op == "MatMulNBits" && n.Ints["N"] == sh.vocab && n.Ints["K"] == sh.width {
			return g.readHead(n, inputs)
		}
	}
	return nil, nil
}

func (g graph) readHead(n onnx.Node, inputs []string) (_ *matrix, err error) {
	place := fmt.Sprintf("%.100q", n.Name)
	m := &matrix{name: headName, rows: n.Ints["N"], cols: n.Ints["K"], group: n.Ints["block_size"]}
	bits, stated := n.Ints["bits"]
	if !stated {
		bits = 4 // the operator's own default
	}
	if err := checkQuantisation(place, bits, m.group); err != nil {
		return nil, err
	}
	if err := checkGroup(m.group, m.cols); err != nil {
		return nil, err
	}
	if _, real := g.Tensors[inputs[inputGroupIndex]]; real {
		return nil, refuse(UnsupportedQuantisation, place, "groups of neighbouring columns", "a group index")
	}
	if _, real := g.Tensors[inputs[inputBias]]; real {
		return nil, refuse(UnexpectedBias, place, "no bias on the head", fmt.Sprintf("%.100q", inputs[inputBias]))
	}
	var source nBits
	if source.codes, err = g.locate(inputs[inputCodes], m.rows*m.cols/2); err != nil {
		return nil, err
	}
	if source.scales, err = g.floats(inputs[inputScales], m.rows*m.groups()); err != nil {
		return nil, err
	}
	if zeros, real := g.Tensors[inputs[inputZeros]]; real && zeros.Type != onnx.Uint8 {
		return nil, refuse(UnsupportedQuantisation, place, "zero points of 4 bits", fmt.Sprint("the data type ", zeros.Type))
	} else if inputs[inputZeros] != "" {
		source.zeros, err = g.locate(inputs[inputZeros], m.rows*((m.groups()+1)/2))
	}
	m.source = source
	return m, err
}

// nBits is the weights of a MatMulNBits node. A byte pairs two columns, or the zero points of two groups.
type nBits struct {
	codes, zeros region // without zeros, each is the centre
	scales       floats
}

// load implements source.
func (n nBits) load(s *strip, index int) error {
	first, groups := index*tileRows, s.groups()
	for i, pair := range n.codes.file.read(s.buffer(s.height*s.cols/2), n.codes.offset+first*s.cols/2) {
		s.codes[2*i], s.codes[2*i+1] = pair&15, pair>>4
	}
	n.scales.read(s.scales[:s.height*groups], first*groups)
	rowBytes := (groups + 1) / 2
	zeros := slices.Repeat([]byte{centre<<4 | centre}, s.height*rowBytes)
	if n.zeros.file != nil {
		n.zeros.file.read(zeros, n.zeros.offset+first*rowBytes)
	}
	for i := range s.height * groups {
		s.zeros[i] = nibble(zeros[i/groups*rowBytes:], i%groups)
	}
	return nil
}
