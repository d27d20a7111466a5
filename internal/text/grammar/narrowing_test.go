package grammar

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestEveryOptionOfARecursiveUnion(t *testing.T) {
	const node = `{"type":"object","properties":{"left":{"$ref":"#"},"right":{"$ref":"#"},"op":{"const":"op%d"}},
		"required":["left","right","op"],"additionalProperties":false}`
	rule := strictSchema(`{"anyOf":[` + joined(4, node) + `,{"type":"integer"}]}`)
	rng := rand.New(rand.NewPCG(1, 1))
	for _, depth := range []int{5, 100} {
		for last := range 5 {
			text := "1"
			for range depth {
				text = fmt.Sprintf(`{"left":%s,"right":2,"op":"op%d"}`, text, max(last, rng.IntN(4)))
			}
			if last < 4 {
				feed(t, rng, matcher(rule), text)
			} else if matches(rule, text) {
				t.Errorf("%s is allowed", text)
			}
		}
	}
}

func TestEveryOptionOfAWideUnion(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for _, c := range []struct{ keyword, option, value string }{
		{"anyOf", `{"const":"v%d"}`, `"v%d"`},
		{"oneOf", `{"const":%d,"title":"t"}`, `%d`},
		{"anyOf", `{"const":{"a":%d}}`, `{"a":%d}`},
		{"anyOf", `{"properties":{"a":{"const":%d}}}`, `{"a":%d}`},
	} {
		start := matcher(strictSchema(`{"` + c.keyword + `":[` + joined(3000, c.option) + `]}`))
		for _, i := range []int{2048, 2999} {
			feed(t, rng, start.Clone(), fmt.Sprintf(c.value, i))
		}
		if completes(start, fmt.Sprintf(c.value, 3000)) {
			t.Errorf("%s allows too much", c.option)
		}
	}
}

func TestValidValuesAreNotBarred(t *testing.T) {
	label := strings.Repeat("a", 63)
	for schema, texts := range map[string][]string{
		`{}`:                                    {strings.Repeat("[", 500) + strings.Repeat("]", 500), "1e100", "-1.5E-300", strings.Repeat("9", 50), "{\r\n\r\n" + strings.Repeat(" ", 40) + `"a" :  1 }`},
		`{"type":"number","minimum":0}`:         {"1e-5", "2.5e+30", "25e6", strings.Repeat("7", 30), "0." + strings.Repeat("3", 30)},
		`{"exclusiveMinimum":0,"maximum":1}`:    {"5e-324", "9.99E-01", "1e0"},
		`{"type":"integer","multipleOf":12345}`: {"24690", "-12345"},
		`{"enum":["café/<",1.0,1e-7,1e500]}`:    {`"caf\u00e9/<"`, `"caf\u00E9\/<"`, `"café/\u003c"`, "1", "0.0000001", "1e-07", "1e500"},
		`{"patternProperties":{"^a":{"type":"null"}},"additionalProperties":{"type":"integer"}}`:  {`{"b":1,"a":null}`},
		`{"properties":{` + joined(600, `"%d-a-long-name":{}`) + `},"additionalProperties":true}`: {`{"b":1}`},
		`{"format":"hostname"}`:  {`"` + label + "." + label + `."`},
		`{"format":"email"}`:     {`"a#/=` + label[:60] + "@" + label + `.org"`, `"\"a b\"@localhost"`, `"a@[10.0.0.1]"`},
		`{"format":"uri"}`:       {`"postgres://me:p%40@db_1:5432/a"`, `"http://[::1]:80/"`, `"about:"`},
		`{"format":"ipv6"}`:      {`"::ffff:10.0.0.1"`},
		`{"format":"date-time"}`: {`"2016-12-31t23:59:60.123456789012z"`},
	} {
		rule, validate := strictSchema(schema), judge(schema)
		for _, text := range texts {
			if err := validate(text); err != nil || !matches(rule, text) {
				t.Errorf("%.80s bars %.80s (%v)", schema, text, err)
			}
		}
	}
	if !matches(strictSchema(`{"pattern":"^\\ud83d\\ude00$"}`), `"😀"`) {
		t.Error("a surrogate pair in a pattern is not its character")
	}
}

func TestAnExcludedNumberCannotStall(t *testing.T) {
	m := matcher(strictSchema(`{"type":"number","exclusiveMinimum":0}`))
	if completes(m, "0."+strings.Repeat("0", settlingPlaces-1)) || allows(m.Mask(), '0') || !allows(m.Mask(), '1') {
		t.Error("zeros may go on")
	}
}

func TestEndlessNestingIsAnError(t *testing.T) {
	m := matcher(strictSchema(`{}`))
	for depth := range maxWeight {
		if err := m.Accept('['); err != nil {
			if depth < 2000 || !strings.Contains(err.Error(), "nested too deeply") {
				t.Errorf("at depth %d: %v", depth, err)
			}
			return
		}
	}
	t.Error("there is no limit")
}
