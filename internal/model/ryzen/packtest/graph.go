package packtest

import (
	"encoding/binary"
	"slices"
	"strconv"

	"github.com/idem-llm/idem/internal/base/quant"
)

// Initializer is a tensor of the graph.
type Initializer struct {
	Name     string
	Type     int // as ONNX numbers them
	Dims     []int
	Data     []byte
	Location string // the file that it claims to be in; empty keeps Data inside the graph
	Listed   bool   // Data is in the graph as a list of floats, not as raw bytes
}

func number(field, value int) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(nil, uint64(field<<3)), uint64(value))
}

func message(field int, parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	return append(binary.AppendUvarint(binary.AppendUvarint(nil, uint64(field<<3|2)), uint64(len(body))), body...)
}

func text(field int, s string) []byte { return message(field, []byte(s)) }

// headNode describes the head's product, whose inputs are all initializers but the embedding.
func (p *Pack) headNode() []byte {
	node := slices.Concat(text(1, "hidden"), text(3, "/lm_head/MatMul_Q4"), text(4, "MatMulNBits"))
	for _, t := range p.Initializers[1:] {
		node = append(node, text(1, t.Name)...)
	}
	for name, value := range p.HeadAttributes {
		node = append(node, message(5, text(1, name), number(3, value))...)
	}
	return message(1, node)
}

// graph returns a model whose tensors lie in an If's then branch, after an else branch with placeholders
// of the same names. data is the external file.
func (p *Pack) graph() (model, data []byte) {
	var real, placeholders []byte
	data = make([]byte, 24)
	for _, t := range p.Initializers {
		tensor := slices.Concat(text(8, t.Name), number(2, t.Type))
		placeholders = append(placeholders, message(5, tensor, number(1, 0))...)
		for _, n := range t.Dims {
			tensor = append(tensor, number(1, n)...)
		}
		if t.Listed {
			real = append(real, message(5, tensor, message(4, t.Data))...)
			continue
		}
		if t.Location == "" {
			real = append(real, message(5, tensor, message(9, t.Data))...)
			continue
		}
		entry := func(key, value string) []byte { return message(13, text(1, key), text(2, value)) }
		real = append(real, message(5, tensor, number(14, 1), entry("location", t.Location),
			entry("offset", strconv.Itoa(len(data))), entry("length", strconv.Itoa(len(t.Data))))...)
		data = append(data, t.Data...)
	}
	if p.HeadAttributes != nil {
		real = append(real, p.headNode()...)
	}
	branch := func(name string, graph []byte) []byte { return message(5, text(1, name), message(6, graph)) }
	return slices.Concat(number(1, 10), message(7, message(1, text(4, "If"), branch("else_branch", placeholders), branch("then_branch", real)))), data
}

// addGraphHead stores rows as MatMulNBits does. The scales stay inside the graph.
func (p *Pack) addGraphHead(rows []Row) {
	var codes, zeros, scales []byte
	centred := true
	for _, row := range rows {
		for i, g := range row.Groups {
			for pair := range slices.Chunk(g.Codes, 2) {
				codes = append(codes, pair[0]|pair[1]<<4)
			}
			if i%2 == 0 {
				zeros = append(zeros, g.Zero)
			} else {
				zeros[len(zeros)-1] |= g.Zero << 4
			}
			scales, centred = append(scales, Tensor{{g.Scale}}.encode(quant.F16)...), centred && g.Zero == 8
		}
	}
	groups, size := len(rows[0].Groups), len(rows[0].Groups[0].Codes)
	p.HeadAttributes = map[string]int{"N": len(rows), "K": groups * size, "bits": 4, "block_size": size}
	p.Initializers = append(p.Initializers,
		Initializer{Name: "lm_head.MatMulNBits.qweight", Type: 2, Dims: []int{len(rows), groups, size / 2}, Data: codes, Location: DataName},
		Initializer{Name: "lm_head.MatMulNBits.scales", Type: 10, Dims: []int{len(rows) * groups}, Data: scales})
	if !centred {
		p.Initializers = append(p.Initializers, Initializer{Name: "lm_head.MatMulNBits.qzeros", Type: 2, Dims: []int{len(zeros)}, Data: zeros, Location: DataName})
	}
}
