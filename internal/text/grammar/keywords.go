package grammar

import (
	"errors"
	"math"
	"slices"
	"strconv"

	"github.com/idem-llm/idem/internal/base/jsonv"
)

// typeSet is a set of JSON types. Its two kinds of number do not overlap.
type typeSet uint8

const (
	nullType typeSet = 1 << iota
	booleanType
	integerType
	fractionType
	stringType
	arrayType
	objectType

	allTypes = objectType<<1 - 1
)

var typeNames = map[string]typeSet{
	"null": nullType, "boolean": booleanType, "integer": integerType, "number": integerType | fractionType,
	"string": stringType, "array": arrayType, "object": objectType,
}

// node is one schema object, with its keywords read.
type node struct {
	id   int
	path string
	// constrains is false for a node that only describes or points to others.
	constrains bool

	nullable bool // OpenAPI's keyword, which adds null whatever the others say
	ref      string
	allOf    []*node
	unions   []union

	types   typeSet
	enums   [][]jsonv.Value
	numbers numbers

	length  bounds
	pattern *string
	format  format // the zero value if it has none that is known

	prefixItems []*node
	items       *node
	itemCount   bounds

	names         []string // of the properties, in order
	properties    map[string]*node
	required      []string
	additional    *node
	propertyNames *node
	keyed         []keyedValue // patternProperties
	propertyCount bounds
}

type keyedValue struct {
	pattern string
	value   *node
}

// union is an anyOf, or a oneOf if it is exclusive.
type union struct {
	options   []*node
	exclusive bool
}

var (
	errMalformed   = errors.New("its value is malformed")
	errUnsupported = errors.New("it is not supported")
)

// read returns the node of the schema at path.
func (c *compiler) read(schema jsonv.Value, path string) *node {
	if n := c.nodes[path]; n != nil {
		return n
	}
	n := &node{id: len(c.nodes), path: path, types: allTypes, length: anyCount, itemCount: anyCount, propertyCount: anyCount}
	c.nodes[path] = n
	c.spend(nodeWork + len(path))
	switch schema.Kind() {
	case jsonv.Object, jsonv.Absent:
	case jsonv.Bool:
		if !schema.Bool() {
			n.types, n.constrains = 0, true
		}
	default:
		c.warn(n, "schema", errMalformed)
	}
	for _, member := range schema.Members() {
		c.spend(len(path) / 32) // each keyword copies it
		if err := c.readKeyword(n, schema, member.Key, member.Value); err != nil {
			c.warn(n, member.Key, err)
		}
	}
	return n
}

// only returns a node that allows all values of some types.
func (c *compiler) only(types typeSet) *node {
	n := c.read(jsonv.Value{}, "type "+strconv.Itoa(int(types)))
	n.types, n.constrains = types, true
	return n
}

func (c *compiler) readList(list jsonv.Value, path string) ([]*node, error) {
	if list.Kind() != jsonv.Array {
		return nil, errMalformed
	}
	nodes := make([]*node, len(list.Items()))
	for i, item := range list.Items() {
		nodes[i] = c.read(item, path+"/"+strconv.Itoa(i))
	}
	return nodes, nil
}

func (c *compiler) readKeyword(n *node, schema jsonv.Value, keyword string, value jsonv.Value) (err error) {
	path := n.path + "/" + keyword
	switch keyword {
	case "$ref":
		n.ref = value.Str()
		return expect(value, jsonv.String)
	case "nullable":
		n.nullable = value.Bool()
		return nil
	case "allOf":
		n.allOf, err = c.readList(value, path)
		return err
	case "anyOf", "oneOf":
		options, err := c.readList(value, path)
		if err == nil {
			n.unions = append(n.unions, union{options, keyword == "oneOf"})
		}
		return err
	case "if", "contains", "dependentRequired", "dependentSchemas", "dependencies",
		"unevaluatedItems", "unevaluatedProperties", "$dynamicRef", "$recursiveRef":
		return errUnsupported
	case "uniqueItems":
		if value.Bool() {
			return errUnsupported
		}
		return nil
	case "not":
		// Zod writes "never" this way.
		if !value.Bool() && (value.Kind() != jsonv.Object || len(value.Members()) > 0) {
			return errUnsupported
		}
		n.types = 0
	case "type":
		err = n.readTypes(value)
	case "const":
		n.enums = append(n.enums, []jsonv.Value{value})
	case "enum":
		if err = expect(value, jsonv.Array); err == nil {
			n.enums = append(n.enums, value.Items())
		}
	case "minimum", "exclusiveMinimum":
		err = readLimit(&n.numbers.low, lower, value, keyword != "minimum" || schema.Get("exclusiveMinimum").Bool())
	case "maximum", "exclusiveMaximum":
		err = readLimit(&n.numbers.high, upper, value, keyword != "maximum" || schema.Get("exclusiveMaximum").Bool())
	case "multipleOf":
		step, ok := parseDecimal(value.Number())
		if !ok || step.rat().Sign() <= 0 {
			return errMalformed
		}
		n.numbers.step = step
	case "minLength":
		err = readCount(&n.length.min, value)
	case "maxLength":
		err = readCount(&n.length.max, value)
	case "pattern":
		if err = expect(value, jsonv.String); err == nil {
			n.pattern = new(value.Str())
		}
	case "format":
		if slices.Contains(unsupportedFormats, value.Str()) {
			return errors.New(strconv.Quote(value.Str()) + " is not supported")
		}
		n.format = formats[value.Str()]
	case "prefixItems":
		n.prefixItems, err = c.readList(value, path)
	case "items":
		if value.Kind() != jsonv.Array {
			n.items = c.read(value, path)
			break
		}
		// Before draft 2020 this was a tuple.
		n.prefixItems, err = c.readList(value, path)
		n.items = c.read(schema.Get("additionalItems"), n.path+"/additionalItems")
	case "minItems":
		err = readCount(&n.itemCount.min, value)
	case "maxItems":
		err = readCount(&n.itemCount.max, value)
	case "properties":
		err = c.readProperties(n, value)
	case "required":
		err = n.readRequired(value)
	case "additionalProperties":
		n.additional = c.read(value, path)
	case "propertyNames":
		n.propertyNames = c.read(value, path)
	case "patternProperties":
		for _, member := range value.Members() {
			n.keyed = append(n.keyed, keyedValue{member.Key, c.read(member.Value, path+"/"+pointerEscaper.Replace(member.Key))})
		}
		err = expect(value, jsonv.Object)
	case "minProperties":
		err = readCount(&n.propertyCount.min, value)
	case "maxProperties":
		err = readCount(&n.propertyCount.max, value)
	default:
		return nil // an annotation
	}
	n.constrains = true
	return err
}

func expect(value jsonv.Value, kind jsonv.Kind) error {
	if value.Kind() != kind {
		return errMalformed
	}
	return nil
}

func (n *node) readTypes(value jsonv.Value) error {
	names := value.Items()
	if value.Kind() != jsonv.Array {
		names = []jsonv.Value{value}
	}
	var types typeSet
	for _, name := range names {
		if typeNames[name.Str()] == 0 {
			return errMalformed
		}
		types |= typeNames[name.Str()]
	}
	n.types &= types
	return nil
}

func (n *node) readRequired(value jsonv.Value) error {
	for _, name := range value.Items() {
		if err := expect(name, jsonv.String); err != nil {
			return err
		}
		n.required = append(n.required, name.Str())
	}
	return expect(value, jsonv.Array)
}

func (c *compiler) readProperties(n *node, value jsonv.Value) error {
	if err := expect(value, jsonv.Object); err != nil {
		return err
	}
	n.properties = map[string]*node{}
	for _, member := range value.Members() {
		n.names = append(n.names, member.Key)
		n.properties[member.Key] = c.read(member.Value, n.path+"/properties/"+pointerEscaper.Replace(member.Key))
	}
	return nil
}

func readLimit(l *limit, side int, value jsonv.Value, exclusive bool) error {
	if value.Kind() == jsonv.Bool {
		return nil // draft 4's flag, which is read with the limit it belongs to
	}
	number, ok := parseDecimal(value.Number())
	if !ok {
		return errMalformed
	}
	*l = l.tighter(limit{number, exclusive}, side)
	return nil
}

func readCount(count *int32, value jsonv.Value) error {
	f, ok := value.Float()
	if !ok || f < 0 || f != math.Trunc(f) {
		return errMalformed
	}
	// No output is this long, and sums of such counts do not overflow.
	*count = int32(min(f, 1<<30))
	return nil
}
