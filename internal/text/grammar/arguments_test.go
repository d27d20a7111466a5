package grammar

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/base/jsonv"
)

func parse(text string) jsonv.Value { return must(jsonv.Parse(text)) }

func argumentRules(schema string, strict bool) (json, tagged Rule) {
	json, _, err := Schema(parse(schema), Options{Strict: strict, Arguments: true})
	must(0, err)
	tagged, _, err = Parameters(parse(schema), xmlTags, Options{Strict: strict})
	return json, must(tagged, err)
}

// rawPairs returns an object's keys and values, as they stand between tags.
func rawPairs(object jsonv.Value, style jsonv.Style) (pairs []string) {
	for _, m := range object.Members() {
		raw := m.Value.Str()
		if m.Value.Kind() != jsonv.String {
			raw = string(m.Value.Append(nil, style))
		}
		pairs = append(pairs, m.Key, raw)
	}
	return pairs
}

func taggedCall(pairs ...string) string {
	var text strings.Builder
	for pair := range slices.Chunk(pairs, 2) {
		text.WriteString(xmlTags.Open + pair[0] + xmlTags.AfterKey + pair[1] + xmlTags.Close)
	}
	return text.String() + xmlTags.End
}

// readCall gives a reader the values in pieces of some characters.
func readCall(r *Reader, piece int, pairs ...string) string {
	var json strings.Builder
	call := r.Start()
	for pair := range slices.Chunk(pairs, 2) {
		json.WriteString(call.Key(pair[0]))
		for part := range slices.Chunk([]rune(pair[1]), piece) {
			json.WriteString(call.Write(string(part)))
		}
		json.WriteString(call.EndValue())
	}
	return json.String() + call.End()
}

var (
	someKeys    = []string{"a", "ab", "id", "b", "é/", "x y", "aab"}
	someScalars = parse(`[null, true, false, 0, 1, 2, 3, 4, -1, -3, 12, 40, 2.0, 1.5, 0.25, -0.75, 0.001, 2.5e-4, 1e-30, 1e1, 3E+2,
		123456789012345678901234567890, 0.1234567890123456789012345, "", "a", "ab", "aab", "12", "2024", "-1", "true", "None", "null", "[1]",
		"\"a\"", " a\n", "é😀<", "2024-02-29", "10.0.0.1"]`).Items()
	someStyles = []jsonv.Style{
		jsonv.Compact, {Comma: ", ", Colon: ": ", ASCII: true}, {Comma: " , ", Colon: " : "},
		{Comma: ",", Colon: ": ", Multiline: true, Indent: "    "}, {Comma: ",", Colon: ": ", Multiline: true, Indent: "\t"},
	}
)

// draw returns a value that has a fair chance of fitting a schema, with members in random order. It shares
// no code with the compiler, and the validator has the last word.
func draw(rng *rand.Rand, schema jsonv.Value, depth int) jsonv.Value {
	pick := func(from []jsonv.Value) jsonv.Value { return from[rng.IntN(len(from))] }
	options := slices.Concat(schema.Get("anyOf").Items(), schema.Get("oneOf").Items(), schema.Get("allOf").Items())
	mentions := func(words ...string) bool {
		return slices.ContainsFunc(schema.Members(), func(m jsonv.Member) bool {
			return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(m.Key+" "+m.Value.Str(), word) })
		})
	}
	switch chance := rng.IntN(10); {
	case depth == 0 || chance == 0:
	case len(options) > 0 && chance < 7:
		return draw(rng, pick(options), depth)
	case mentions("enum") && chance < 9:
		return pick(schema.Get("enum").Items())
	case mentions("const") && chance < 9:
		return schema.Get("const")
	case mentions("object", "ropert", "required") || chance == 1:
		var members []jsonv.Member
		for _, i := range rng.Perm(len(someKeys)) {
			key := someKeys[i]
			property := schema.Get("properties").Get(key)
			if strings.Contains(schema.Get("required").String(), `"`+key+`"`) || rng.IntN(8) < 1 || !property.IsZero() && rng.IntN(3) > 0 {
				members = append(members, jsonv.Member{Key: key, Value: draw(rng, property, depth-1)})
			}
		}
		return jsonv.NewObject(members...)
	case mentions("array", "tems", "$ref") || chance == 2:
		items := make([]jsonv.Value, rng.IntN(5))
		for i := range items {
			items[i] = draw(rng, schema.Get("items"), depth-1)
		}
		return jsonv.NewArray(items...)
	}
	return pick(someScalars)
}

func TestEveryValidCallCanBeWritten(t *testing.T) {
	rng, valid, invalid := rand.New(rand.NewPCG(11, 12)), 0, 0
	for range 250 {
		c := make(choices, 200)
		for i := range c {
			c[i] = byte(rng.Uint32())
		}
		form := `"type":"object","properties":{"id":§,"a":§,"ab":§},` + []string{
			`"required":[]`, `"required":["ab","a"]`, `"required":["id"],"additionalProperties":false`, `"anyOf":[§,§]`,
		}[c.next(4)]
		schema := "{" + c.fill(form, 4) + "," + listDefinition + "}"
		// Where strictness is refused, the grammar may allow too much, but never too little.
		_, _, err := Parameters(parse(schema), xmlTags, Options{Strict: true})
		json, tagged := argumentRules(schema, err == nil)
		jsonStart, taggedStart, validate, reader := matcher(json), matcher(tagged), judge(schema), NewReader(parse(schema))
		for range 40 {
			value, style := draw(rng, parse(schema), 4), someStyles[rng.IntN(len(someStyles))]
			text := string(value.Append(nil, style))
			if validate(text) != nil {
				invalid++
				if err == nil && completes(jsonStart.Clone(), text) {
					t.Fatalf("%s allows %s", schema, text)
				}
				continue
			}
			valid++
			pairs := rawPairs(value, style)
			if !completes(jsonStart.Clone(), text) || !completes(taggedStart.Clone(), taggedCall(pairs...)) {
				t.Fatalf("%s bars %s, in JSON or in tags", schema, text)
			}
			read := readCall(reader, 1, pairs...)
			if err == nil && validate(read) != nil || read != readCall(reader, 100, pairs...) {
				t.Fatalf("%s: %s is read as %s, or as %s", schema, text, read, readCall(reader, 100, pairs...))
			}
			if valid%16 == 0 { // masks take longer
				feed(t, rng, jsonStart.Clone(), text)
				feed(t, rng, taggedStart.Clone(), taggedCall(pairs...))
			}
		}
	}
	t.Logf("%d valid and %d invalid values", valid, invalid)
	if valid < 1000 || invalid < 1000 {
		t.Error("the values are too one-sided to prove much")
	}
}

func TestArguments(t *testing.T) {
	const readFile = `{"properties":{"limit":{"type":"integer"},"offset":{"type":"integer"},"path":{"type":"string"}},"required":["path"]}`
	strays := func(n int) string { return "{" + joined(n, `"x%d":0`) + `,"path":"a"}` }
	for _, c := range []struct {
		schema    string
		good, bad []string
	}{
		{
			readFile,
			[]string{`{"path":"a.txt","offset":5,"limit":10}`, `{"encoding":"utf-8","path":"a"}`, `{"limit":1e3,"path":""}`, strays(maxEarlyOthers)},
			[]string{`{"offset":5}`, `{"path":"a","limit":1.5}`, strays(maxEarlyOthers + 1)},
		},
		{`{"required":["path"],"additionalProperties":true}`, []string{strays(100)}, []string{"{}"}},
		{
			`{"properties":{"a":{"type":"integer","nullable":true},"b":{"enum":["x"],"nullable":true},"c":{"type":"integer","nullable":false},
				"d":{"$ref":"#/properties/c","nullable":true}}}`,
			[]string{`{"d":null,"b":null,"a":null}`, `{"a":1,"b":"x","d":2}`},
			[]string{`{"c":null}`, `{"a":true}`},
		},
		{`{"properties":{"a":{},"b":{},"c":{}},"required":["c"],"maxProperties":2}`, []string{`{"b":1,"c":1}`, `{"z":1,"c":1}`}, []string{`{"b":1,"a":1,"c":1}`}},
		{`{"properties":{"a":{"const":{"x":1,"y":[2]}}}}`, []string{`{"a":{"y":[2.0],"x":1}}`}, []string{`{"a":{"x":1}}`}},
	} {
		for _, strict := range []bool{false, true} {
			json, tagged := argumentRules(c.schema, strict)
			for _, text := range slices.Concat(c.good, c.bad) {
				want := slices.Contains(c.good, text)
				if matches(json, text) != want || matches(tagged, taggedCall(rawPairs(parse(text), jsonv.Compact)...)) != want {
					t.Errorf("%s: allowing %s should be %t", c.schema, text, want)
				}
			}
		}
	}
	json, tagged := argumentRules(readFile, false)
	if matches(json, `{"path":"a","path":"b"}`) || matches(json, `{"path":"a","\u0070ath":"b"}`) || matches(tagged, taggedCall("path", "a", "path", "b")) {
		t.Error("an argument may come twice")
	}
	response := strictSchema(readFile)
	if !matches(response, `{"limit":1,"path":"a"}`) || matches(response, `{"path":"a","limit":1}`) || matches(response, `{"path":"a","x":1}`) ||
		matches(response, `{"limit":1.0,"path":"a"}`) {
		t.Error("a response does not keep to the schema's order, keys and plain integers")
	}
}

// joined lists a form for each number below n.
func joined(n int, form string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = strings.ReplaceAll(form, "%d", fmt.Sprint(i))
	}
	return strings.Join(items, ",")
}

func TestManyPropertiesInAnyOrder(t *testing.T) {
	const n = 2500
	schema := `{"properties":{` + joined(n, `"p%d":{"type":"integer"}`) + `},"required":[` + joined(n, `"p%d"`) + `]}`
	members := parse("{" + joined(n, `"p%d":%d`) + "}").Members()
	rand.New(rand.NewPCG(1, 1)).Shuffle(n, func(i, j int) { members[i], members[j] = members[j], members[i] })
	json, _ := argumentRules(schema, true)
	if !matches(json, jsonv.NewObject(members...).String()) {
		t.Error("an order is barred")
	}
}

func TestTheReadingThatTheSchemaAllows(t *testing.T) {
	const (
		zip     = `{"anyOf":[{"type":"string","pattern":"^\\d{5}$"},{"type":"integer","maximum":-1}]}`
		byLater = `{"oneOf":[{"properties":{"v":{"type":"string"},"k":{"const":"s"}},"required":["k"]},
			{"properties":{"v":{"type":"integer"},"k":{"const":"n"}},"required":["k"]}]}`
	)
	for _, c := range []struct{ schema, raw, want string }{
		{zip, "23457", `"23457"`},
		{zip, "-2345", `-2345`},
		{`{"type":"string","nullable":true}`, "null", `null`},
		{`{"type":"string","nullable":true}`, "None", `null`},
		{`{"enum":["None","Some"],"nullable":true}`, "None", `"None"`},
		{`{"type":"string"}`, "null", `"null"`},
		{`{"type":"boolean"}`, "True", `true`},
		{`{"type":["string","integer"]}`, "7", `7`},
		{`{"type":["string","integer"]}`, " 7", `" 7"`},
		{`{"type":["string","integer"]}`, "1.0", `"1.0"`},
		{`{"type":["string","integer"]}`, "12e45", `"12e45"`},
		{`{"type":["string","number"]}`, "1.0", `1.0`},
		{`{"type":["string","array"],"items":{"type":"null"}}`, "[1]", `"[1]"`},
		{`{"type":["string","array"],"items":{"type":"null"}}`, "[null]", `[null]`},
		{`{}`, `"a"`, `"\"a\""`},
	} {
		schema := `{"properties":{"v":` + c.schema + `}}`
		_, tagged := argumentRules(schema, true)
		if got := readCall(NewReader(parse(schema)), 1, "v", c.raw); got != `{"v": `+c.want+"}" || !matches(tagged, taggedCall("v", c.raw)) {
			t.Errorf("%s: %q is barred, or read as %s", c.schema, c.raw, got)
		}
	}
	for kind, want := range map[string]string{"s": `{"v": "7", "k": "s"}`, "n": `{"v": 7, "k": "n"}`} {
		if got := readCall(NewReader(parse(byLater)), 1, "v", "7", "k", kind); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestLongValuesAreNotHeldBack(t *testing.T) {
	call := NewReader(parse(`{"properties":{"s":{"type":["string","null"]},"a":{"type":"array"}}}`)).Start()
	got := []string{call.Key("s"), call.Write("nu"), call.Write("t\n"), call.EndValue(), call.Key("a"), call.Write("[1"), call.Write("]"), call.EndValue()}
	if want := []string{`{"s": `, "", `"nut\n`, `"`, `, "a": `, "[1", "]", ""}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
