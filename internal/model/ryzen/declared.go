package ryzen

import (
	"encoding/json"
	"fmt"
	"strings"
)

// groups are the sizes of the groups that share a scale, or 0 where that is not known.
type groups struct{ layers, head int }

var groupSizes = []int{128, 32}

// declaration is an op in one of the lists that AMD's runtime keeps under cache/.
type declaration struct {
	Name, Type string
	Attrs      map[string]json.RawMessage
}

// number returns an attribute's first value, which may be spelled as text, or 0.
func (d declaration) number(key string) int {
	var attribute struct{ Value []json.Number }
	if json.Unmarshal(d.Attrs[key], &attribute) != nil || len(attribute.Value) == 0 {
		return 0
	}
	n, _ := attribute.Value[0].Int64() // 0 is refused like any other wrong value
	return int(n)
}

// readDeclarations checks the declared products against a geometry. It returns how many there are.
func readDeclarations(d folder, g geometry) (declared groups, count int, err error) {
	for _, name := range d.names("cache", "*_meta.json") {
		var meta struct {
			Ops []declaration `json:"op_list"`
		}
		text, err := d.text(name)
		if err == nil && text != nil {
			err = json.Unmarshal(text, &meta)
		}
		if err != nil {
			return declared, count, refuse(BadGraph, name, "a list of ops", fmt.Sprint("that ", err))
		}
		for _, op := range meta.Ops {
			if op.Type != "MladfMatMul" {
				continue
			}
			if err := declared.add(op, g); err != nil {
				return declared, count, err
			}
			count++
		}
	}
	return declared, count, nil
}

func (declared *groups) add(op declaration, g geometry) error {
	place, size := fmt.Sprintf("%.100q", op.Name), op.number("block_size")
	if err := checkQuantisation(place, op.number("bits"), size); err != nil {
		return err
	}
	group := &declared.layers
	if strings.Contains(op.Name, "lm_head") {
		group = &declared.head
	}
	if *group != 0 && *group != size {
		return refuse(UnsupportedQuantisation, place, fmt.Sprintf("groups of %d, as in the ops before it", *group), size)
	}
	*group = size
	for part, want := range map[string][2]int{
		"/q_proj": {g.queries(), g.width}, "/k_proj": {g.keys(), g.width}, "/v_proj": {g.keys(), g.width},
		"/o_proj": {g.width, g.queries()}, "/down_proj": {g.width, g.hidden}, "lm_head": {g.vocab, g.width},
	} {
		if got := [2]int{op.number("N"), op.number("K")}; strings.Contains(op.Name, part) && got != want {
			return refuse(DeclaredShapeMismatch, place, fmt.Sprint("N and K of ", want), got)
		}
	}
	return nil
}

func checkQuantisation(place string, bits, group int) error {
	if bits != 4 || group != 32 && group != 128 {
		return refuse(UnsupportedQuantisation, place, "4 bits in groups of 32 or 128", fmt.Sprintf("%d bits in groups of %d", bits, group))
	}
	return nil
}

// checkGroup refuses rows that are not whole groups.
func checkGroup(group int, widths ...int) error {
	for _, width := range widths {
		if width%group != 0 {
			return refuse(BadGeometry, "the rows of a matrix", fmt.Sprint("a multiple of the group size ", group), width)
		}
	}
	return nil
}
