package grammar

import (
	"fmt"
	"sync"

	"github.com/idem-llm/idem/internal/base/jsonv"
)

const (
	maxIndent   = 16
	maxAnyDepth = 32
)

var (
	quote     = Literal(`"`)
	anyString = quoted(&characters{pattern: anyText, length: anyCount, quoted: true, sealed: true})
	space     = builtinRule(fmt.Sprintf(`( |\n( {0,%d}|\t{1,%d}))?`, maxIndent, maxIndent/2))
	comma     = Sequence(Literal(","), space)
	colon     = Sequence(Literal(":"), space)

	// An exponent of two digits keeps every number finite as a float64.
	anyNumber = builtinRule(fmt.Sprintf(`-?(0|[1-9]\d{0,%d})(\.\d{1,%d})?([eE][+-]?\d\d?)?`, maxDigits-1, maxDigits))
)

func builtinRule(pattern string) Rule {
	compiled := builtinPattern(pattern)
	return Lazy(func() Rule { return &asciiRule{compiled()} })
}

// Space matches the white space that may stand between JSON's tokens: none, one
// space, or a new line with its indentation. More would let a model stall.
func Space() Rule { return space }

// Object matches any JSON object.
func Object() Rule {
	_, object := anyJSON()
	return object
}

var anyJSON = sync.OnceValues(func() (value, object Rule) {
	scalar := Choice(anyString, anyNumber, Literal("true", "false", "null"))
	value = scalar
	for range maxAnyDepth {
		object = bracketed("{", separated(Sequence(anyString, colon, value), anyCount), true, "}")
		value = Choice(scalar, object, bracketed("[", separated(value, anyCount), true, "]"))
	}
	return value, object
})

func quoted(content Rule) Rule { return Sequence(quote, content, quote) }

// separated matches a list that is not empty.
func separated(item Rule, count bounds) Rule {
	return Sequence(item, repeatWithin(Sequence(comma, item), count.less(1)))
}

func bracketed(open string, content Rule, mayBeEmpty bool, end string) Rule {
	content = Sequence(content, space)
	if mayBeEmpty {
		content = Optional(content)
	}
	return Sequence(Literal(open), space, content, Literal(end))
}

// constants matches any one of the values.
func constants(values ...jsonv.Value) Rule {
	var scalars []string
	var options []Rule
	for _, value := range values {
		var parts []Rule
		switch value.Kind() {
		case jsonv.Array:
			for _, item := range value.Items() {
				parts = append(parts, comma, constants(item))
			}
			options = append(options, constantList("[", parts, "]"))
		case jsonv.Object:
			for _, member := range value.Members() {
				parts = append(parts, comma, key(member.Key), constants(member.Value))
			}
			options = append(options, constantList("{", parts, "}"))
		default:
			scalars = append(scalars, value.String())
		}
	}
	return Choice(append(options, Literal(scalars...))...)
}

// constantList brackets parts that start with a comma too many.
func constantList(open string, parts []Rule, end string) Rule {
	if len(parts) == 0 {
		return bracketed(open, nothing, true, end)
	}
	return bracketed(open, Sequence(parts[1:]...), false, end)
}

func key(name string) Rule { return Sequence(Literal(jsonv.NewString(name).String()), colon) }
