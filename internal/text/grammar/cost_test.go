package grammar

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
)

// costly are schemas that keep many readings open, each with the start of a value that is then a string.
var costly = []struct{ name, schema, start string }{
	{"one string", `{"type":"string","maxLength":1000}`, `"`},
	{"1000 strings", `{"anyOf":[` + joined(1000, `{"type":"string","maxLength":%d}`) + `]}`, `"`},
	{"1000 ranges", `{"anyOf":[` + joined(1000, `{"type":"string","minLength":%d,"maxLength":1%d}`) + `]}`, `"`},
	{"1000 objects", `{"anyOf":[` + joined(1000, `{"properties":{"a":{"type":"string","maxLength":%d}}}`) + `]}`, `{"a":"`},
	{"1000 patterns", `{"anyOf":[` + joined(1000, `{"type":"string","pattern":"^[^#]*(#%d)?$","maxLength":%d}`) + `]}`, `"`},
}

const costlyText = "the rain in the north falls on the red hills and then runs to the sea"

func liveBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAGrammarHoldsNoMoreThanItSays(t *testing.T) {
	cases := append(costly[1:len(costly):len(costly)], []struct{ name, schema, start string }{
		{"properties", `{"properties":{` + joined(2000, `"%d_name":{"type":"string","maxLength":999}`) + `},"additionalProperties":true}`, `{"7_name":"`},
		{"numbers", `{"anyOf":[` + joined(2000, `{"minimum":%d}`) + `]}`, `"`},
		{"constants", `{"enum":[` + joined(30000, `"é%d"`) + `,"` + costlyText + `"]}`, `"`},
		{"nesting", `{"anyOf":[` + joined(30, `{"items":{"$ref":"#"},"maxItems":1%d}`) + `]}`, strings.Repeat("[", 100) + `"`},
	}...)
	for _, c := range cases {
		schema, before := parse(c.schema), liveBytes()
		rule, _, err := Schema(schema, Options{Strict: true})
		g := must(New(must(rule, err), smallVocabulary))
		rules, m, most := liveBytes()-before, g.Matcher(), int64(0)
		for i, b := range []byte(c.start + costlyText[:24]) {
			m.Mask()
			must(0, m.Accept(int32(b)))
			if i%4 == 0 && i >= len(c.start) {
				most = max(most, liveBytes()-before)
			}
		}
		t.Logf("%s: rules %d of %d KiB, in all %d of %d KiB", c.name, rules>>10, g.ruleBytes>>10, most>>10, g.Bytes()>>10)
		if most > g.Bytes() {
			t.Errorf("%s holds too much", c.name)
		}
		runtime.KeepAlive(schema)
	}
}

func TestFormatsAreSmall(t *testing.T) {
	for name, f := range formats {
		if bytes := f.pattern().bytes(); bytes > 256<<10 {
			t.Errorf("%s takes %d KiB", name, bytes>>10)
		}
	}
}

func TestBoundedStringsCostNoMoreThanOne(t *testing.T) {
	threads := func(schema string) int {
		m := matcher(strictSchema(schema))
		for _, b := range []byte(`"` + costlyText) {
			m.Mask()
			must(0, m.Accept(int32(b)))
		}
		return len(m.grammar.cache.interned) * int(m.grammar.cache.generation)
	}
	if one, many := threads(costly[0].schema), threads(costly[1].schema); many > one {
		t.Errorf("%d threads for one string, and %d for 1,000", one, many)
	}
}

// Each length leads on to something else, so a mask that confuses two of them is wrong.
func TestMasksOfManyLengths(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for _, more := range []string{"", `"pattern":"^[^b]*a$",`} {
		option := `{"prefixItems":[{"type":"string",` + more + `"minLength":%d,"maxLength":%d},{"const":%d}],"minItems":%d,"maxItems":2}`
		var options []string
		for i := range 80 {
			options = append(options, fmt.Sprintf(option, max(i-2, 0)*(i%2), i, i, 1+i%3/2))
		}
		start := matcher(strictSchema(`{"type":"array","anyOf":[` + strings.Join(options, ",") + `]}`))
		for range 6 {
			wander(t, rng, start.Clone(), true)
		}
	}
}

// BenchmarkCostlyMasks writes a string with no mask cached.
func BenchmarkCostlyMasks(b *testing.B) {
	tokens := benchTokens()
	vocabulary := tokens.vocabulary()
	for _, c := range costly {
		b.Run(c.name, func(b *testing.B) {
			rule, ids := strictSchema(c.schema), longestFirst(tokens, c.start+costlyText)
			for b.Loop() {
				m := must(New(rule, vocabulary)).Matcher()
				for _, id := range ids {
					m.Mask()
					must(0, m.Accept(id))
				}
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*len(ids)), "µs/token")
		})
	}
}
