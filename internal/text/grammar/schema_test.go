package grammar

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/idem-llm/idem/internal/base/jsonv"
)

// checkWalks validates random outputs, and returns how many ended.
func checkWalks(t *testing.T, rng *rand.Rand, schema string, walks int) (ended int) {
	t.Helper()
	start, validate := matcher(strictSchema(schema)), judge(schema)
	for i := range walks {
		if text, ok := wander(t, rng, start.Clone(), i == 0); ok {
			if err := validate(text); err != nil || !utf8.ValidString(text) {
				t.Fatalf("%s allowed %q: %v", schema, text, err)
			}
			ended++
		}
	}
	return ended
}

func TestSchemas(t *testing.T) {
	for _, c := range schemaCases() {
		t.Run(c.Name, func(t *testing.T) {
			rng, rule, validate := rand.New(rand.NewPCG(1, 2)), strictSchema(string(c.Schema)), judge(string(c.Schema))
			for _, text := range c.Valid {
				must(0, validate(string(text)))
				var indented bytes.Buffer
				must(0, json.Indent(&indented, text, "", "  "))
				feed(t, rng, matcher(rule), string(text))
				feed(t, rng, matcher(rule), indented.String())
			}
			for _, text := range c.Invalid {
				if validate(string(text)) == nil || matches(rule, string(text)) {
					t.Errorf("%s is not refused by both", text)
				}
			}
			if ended := checkWalks(t, rng, string(c.Schema), 60); ended < 54 {
				t.Errorf("only %d of 60 outputs ended", ended)
			}
		})
	}
}

// invent returns a random schema and a value that fits it.
func invent(rng *rand.Rand, depth int) (schema, value string) {
	switch kind := rng.IntN(4 + 4*min(depth, 1)); kind {
	case 0:
		n := rng.IntN(2000) - 1000
		return fmt.Sprintf(`{"type":"integer","minimum":%d,"exclusiveMaximum":%d}`, n-rng.IntN(200), n+1+rng.IntN(200)), fmt.Sprint(n)
	case 1:
		x := float64(rng.IntN(2000)-1000) / 8
		return fmt.Sprintf(`{"type":"number","exclusiveMinimum":%v,"maximum":%v}`, x-0.01, x+float64(rng.IntN(3))), fmt.Sprint(x)
	case 2:
		alphabet, text := []rune("aab \"\\\n<é世😀\u2028"), make([]rune, rng.IntN(30))
		for i := range text {
			text[i] = alphabet[rng.IntN(len(alphabet))]
		}
		schema = fmt.Sprintf(`{"type":"string","minLength":%d,"maxLength":%d}`, rng.IntN(len(text)+1), len(text)+rng.IntN(2))
		return schema, string(must(json.Marshal(string(text))))
	case 3:
		return `{"enum":["red",12,1,null]}`, []string{`"red"`, "12", "1", "null"}[rng.IntN(4)]
	case 4:
		item, itemValue := invent(rng, depth-1)
		n := rng.IntN(4)
		schema = fmt.Sprintf(`{"type":"array","items":%s,"minItems":%d,"maxItems":%d}`, item, rng.IntN(n+1), n+rng.IntN(2))
		return schema, "[" + strings.TrimSuffix(strings.Repeat(itemValue+", ", n), ", ") + "]"
	case 5:
		first, _ := invent(rng, depth-1)
		schema, value = invent(rng, depth-1)
		return `{"anyOf":[` + first + "," + schema + "]}", value
	}
	var properties, required, members []string
	for _, name := range []string{`"a"`, `"ab"`, `"id"`, `"é\""`}[:rng.IntN(5)] {
		schema, value = invent(rng, depth-1)
		properties = append(properties, name+":"+schema)
		presence := rng.IntN(3)
		if presence > 0 {
			members = append(members, name+": "+value)
		}
		if presence > 1 {
			required = append(required, name)
		}
	}
	schema = fmt.Sprintf(`{"type":"object","properties":{%s},"required":[%s]}`, strings.Join(properties, ","), strings.Join(required, ","))
	return schema, "{" + strings.Join(members, ",") + "}"
}

func TestInventedSchemas(t *testing.T) {
	rng, ended := rand.New(rand.NewPCG(3, 4)), 0
	for range 200 {
		schema, value := invent(rng, 3)
		must(0, judge(schema)(value))
		feed(t, rng, matcher(strictSchema(schema)), value)
		ended += checkWalks(t, rng, schema, 5)
	}
	if ended < 900 {
		t.Errorf("only %d of 1000 outputs ended", ended)
	}
}

func TestNumberBounds(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 6))
	numbers := strings.Fields("-100 -10.5 -10 -9.99 -1 -0.51 -0.5 -0.05 0 0.0 0.05 0.5 0.50 0.501 1 1.5 9 10 10.05 10.5 11 99 100 101")
	scientific := strings.Fields("-1e2 -1.05e1 -5.1e-1 5e-2 5.01E-01 1e0 1.5e+0 1.005e1 9.9e1 1.01e2 1e-999 1e308")
	pick := func(from ...string) string { return from[rng.IntN(len(from))] }
	for range 200 {
		schema := fmt.Sprintf(`{"type":["number","null"],%q:%s,%q:%s%s}`, pick("minimum", "exclusiveMinimum", "default"), pick(numbers...),
			pick("maximum", "exclusiveMaximum", "x"), pick(numbers...), pick("", "", `,"multipleOf":0.15`))
		rule, validate := strictSchema(schema), judge(schema)
		for _, text := range slices.Concat(numbers, scientific) {
			if got := matches(rule, text); got != (validate(text) == nil) {
				t.Fatalf("%s on %s: got %v", schema, text, got)
			}
		}
		checkWalks(t, rng, schema, 3)
	}
}

func TestPatternsAgreeWithECMAScript(t *testing.T) {
	rng, alphabet := rand.New(rand.NewPCG(7, 8)), []rune("aabbA1- .\u00a0\r[é")
	for _, pattern := range []string{
		``, `ab`, `^a|b$`, `^$`, `^.{2,3}$`, `^\S+\s\S*$`, `^[\s\S]a`, `^[\w.-]+$`, `[^\sa]b`, `^\u00e9|[[]`, `^[^]b`,
		`^(?=.*\d)(?!.*a).{2,}$`, `^(a*b?)*$`, `^(?:a+?|\D\W)$`,
	} {
		d, re := must(compilePattern(&budget{maxWork}, pattern)), must(compileECMAScript(pattern))
		for range 2000 {
			text := make([]rune, rng.IntN(5))
			for i := range text {
				text[i] = alphabet[rng.IntN(len(alphabet))]
			}
			if got := d.matches(string(text)); got != re.MatchString(string(text)) {
				t.Fatalf("%s on %q: got %v", pattern, string(text), got)
			}
		}
	}
}

func TestMalformedJSONIsRefused(t *testing.T) {
	rule := strictSchema("{}")
	for _, text := range []string{
		"\"\n\"", `"\x"`, `"\ud83d"`, `"\ude00"`, `"\ud83d\u0041"`, "\"\xc0\x80\"", "\"\xed\xa0\x80\"", "\"\xf4\x90\x80\x80\"",
		"\"\xe4\xb8\"", "01", "1.", "-", "[1,]", `{"a":1,}`, "[\n\n\n1]", "1e309",
	} {
		if matches(rule, text) {
			t.Errorf("%q is accepted", text)
		}
	}
}

func TestUnenforceableKeywords(t *testing.T) {
	for _, c := range []struct{ name, schema string }{
		{"uniqueItems", `{"uniqueItems":true}`},
		{"not", `{"not":{"type":"string"}}`},
		{"if", `{"if":{}}`},
		{"oneOf", `{"oneOf":[{"type":"integer"},{"type":"number"}]}`},
		{"pattern", `{"pattern":"(a)\\1"}`},
		{"pattern", `{"pattern":"\\bx"}`},
		{"pattern", `{"pattern":"a.{30}$"}`},
		{"format", `{"format":"regex"}`},
		{"$ref", `{"$ref":"other.json"}`},
		{"$ref", `{"anyOf":[{"$ref":"#/properties/p"},{"type":"integer"}]}`},
		{"minLength", `{"pattern":"a","minLength":1e9}`},
		{"minProperties", `{"minProperties":2}`},
		{"type", `{"type":"int"}`},
	} {
		schema := must(jsonv.Parse(`{"properties":{"p":` + c.schema + `,"q":{"type":"null"}},"required":["q"]}`))
		want := fmt.Sprintf(`%q at "#/properties/p"`, c.name)
		if _, _, err := Schema(schema, Options{Strict: true}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", c.schema, err, want)
		}
		rule, warnings, err := Schema(schema, Options{})
		if err != nil || len(warnings) != 1 || !strings.Contains(warnings[0], want) {
			t.Fatalf("%s: got %q, %v", c.schema, warnings, err)
		}
		if !matches(rule, `{"p":1,"q":null}`) || matches(rule, `{"p":1,"q":1}`) {
			t.Errorf("%s: the rest is not enforced", c.schema)
		}
	}
}

func TestHopelessSchemasFallBackToAnyObject(t *testing.T) {
	explosive := `{"allOf":[` + strings.Repeat(`{"anyOf":[{"minimum":1},{"maximum":9}]},`, 40) + `{}]}`
	for schema, want := range map[string]string{explosive: "too complex", `{"type":"string"}`: "no value"} {
		value := must(jsonv.Parse(schema))
		if _, _, err := Schema(value, Options{Strict: true, Arguments: true}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
		rule, warnings, err := Schema(value, Options{Arguments: true})
		if err != nil || len(warnings) != 1 || !matches(rule, `{"a":1}`) || matches(rule, "1") {
			t.Errorf("%s: got %q, %v", want, warnings, err)
		}
	}
}

func TestStrictSchemasShareOneLimit(t *testing.T) {
	schema, total := must(jsonv.Parse(`{"pattern":"a[ab]{6}$"}`)), new(Total)
	if _, _, err := Schema(schema, Options{Strict: true, Total: total}); err != nil || total.strict.work == 0 {
		t.Fatalf("%d steps, %v", total.strict.work, err)
	}
	total.strict.work = maxTotalWork - total.strict.work + 1
	if _, _, err := Schema(schema, Options{Strict: true, Total: total}); err == nil || !strings.Contains(err.Error(), "together") {
		t.Errorf("got %v", err)
	}
}

func TestSizeLimits(t *testing.T) {
	pattern := func(n int) string { return `{"pattern":"[` + strings.Repeat("a", n-2) + `]"}` }
	for limit, schema := range map[int]func(int) string{maxPatternLength: pattern} {
		for n, refused := range map[int]bool{limit: false, limit + 1: true} {
			if _, _, err := Schema(must(jsonv.Parse(schema(n))), Options{Strict: true}); (err != nil) != refused {
				t.Errorf("%.20s of size %d: got %v", schema(n), n, err)
			}
		}
	}
}

// In each schema, many small parts refer to one large one.
func TestRepetitionDoesNotMultiplyMemory(t *testing.T) {
	const n = 2000
	long := strings.Repeat("a", 200_000)
	list := func(item func(i int) string) string {
		items := make([]string, n)
		for i := range items {
			items[i] = item(i)
		}
		return strings.Join(items, ",")
	}
	options := `"anyOf":[` + list(func(int) string { return `{"minLength":1}` }) + `]`
	keywords := list(func(i int) string { return fmt.Sprintf(`"x%d":0`, i) })
	// These all name the first element.
	aliases := list(func(i int) string { return `{"$ref":"#/a/` + strings.Repeat("0", 1+i) + `"}` })
	for name, schema := range map[string]string{
		"a path's subschemas": `{"properties":{"` + long + `":{` + options + `}}}`,
		"a path's keywords":   `{"properties":{"` + long + `":{` + keywords + `}}}`,
		"a name":              `{"required":["` + long + `"],` + options + `}`,
		"listed keys":         `{"required":["a"],"propertyNames":{"const":"` + long + `",` + options + `}}`,
		"two lists":           `{"const":"` + long + `","enum":["b"],` + options + `}`,
		"a listed array":      `{"const":[` + strings.Repeat("0,", 1999) + `0],` + options + `}`,
		"aliases":             `{"type":"null","a":[{"required":[` + strings.Repeat(`"a",`, 4999) + `"a"]}],"anyOf":[` + aliases + `]}`,
	} {
		value := must(jsonv.Parse(schema))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, _, err := Schema(value, Options{})
		runtime.ReadMemStats(&after)
		if used := (after.TotalAlloc - before.TotalAlloc) >> 20; err != nil || used > 250 {
			t.Errorf("%s: %d MiB, %v", name, used, err)
		}
	}
}

var xmlTags = Tags{Open: "<parameter=", AfterKey: ">\n", Close: "\n</parameter>\n", End: "</function>"}

func TestParameters(t *testing.T) {
	rule, _, err := Parameters(must(jsonv.Parse(`{"$defs":{"n":{"type":["integer","null"]}},"properties":{
		"text":{"type":"string","minLength":1},"mode":{"enum":["a b",3]},"code":{"type":"string","pattern":"^a+$","maxLength":30},
		"n":{"$ref":"#/$defs/n"}},"required":["text"],"additionalProperties":{"type":"array"}}`)), xmlTags, Options{Strict: true})
	must(0, err)
	call := taggedCall
	rng := rand.New(rand.NewPCG(9, 10))
	feed(t, rng, matcher(rule), call("text", " \"a\"\n</parameter>\nb</function>\n", "mode", "a b", "code", "aa", "n", "12"))
	feed(t, rng, matcher(rule), call("text", "世", "mode", "3", "other", "[1]"))
	for _, text := range []string{
		call(), call("text", ""), call("text", "\xff"), call("text", "a", "mode", `"a b"`), call("text", "a", "code", "b"),
		call("text", "a", "n", "x"), call("text", "a", "text", "[]"),
	} {
		if matches(rule, text) {
			t.Errorf("%q is accepted", text)
		}
	}
	for range 10 {
		wander(t, rng, matcher(rule), true)
	}
}

func FuzzSchema(f *testing.F) {
	for _, c := range schemaCases() {
		f.Add(string(c.Schema), uint64(1))
	}
	f.Fuzz(func(t *testing.T, text string, seed uint64) {
		schema, err := jsonv.Parse(text)
		if err != nil {
			return
		}
		rng := rand.New(rand.NewPCG(seed, 0))
		rule, _, err := Schema(schema, Options{})
		if out, ended := wander(t, rng, matcher(must(rule, err)), false); ended && !json.Valid([]byte(out)) {
			t.Fatalf("%q is not JSON", out)
		}
		rule, _, err = Parameters(schema, xmlTags, Options{})
		wander(t, rng, matcher(must(rule, err)), false)
	})
}
