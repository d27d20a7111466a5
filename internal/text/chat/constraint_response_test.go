package chat

import (
	"errors"
	"math/rand/v2"
	"regexp"
	"slices"
	"testing"
)

func writes(c Constraint, reply string) bool {
	for _, token := range encode(reply) {
		if !allows(c, token) || c.Accept(token) != nil {
			return false
		}
	}
	return allows(c, stopToken)
}

func rawCodec() *RawCodec { return NewRawCodec(testTokenizer, testTokenizer.Len(), []int32{stopToken}) }

func TestResponseFormatsInChatAndRaw(t *testing.T) {
	for _, c := range []struct {
		format    ResponseFormat
		good, bad []string
	}{
		{ResponseFormat{Kind: ResponseRegex, Regex: `\d+|a"\\`}, []string{"12", `a"\`}, []string{"", "x12", "12x", `1a"\`}},
		{ResponseFormat{Kind: ResponseRegex, Regex: `(?=.*\d)[a-z\d灯]{2}`}, []string{"a1", "1灯"}, []string{"ab", "a12"}},
		{ResponseFormat{Kind: ResponseRegex, Regex: `^[^a]+$`}, []string{"b\n<"}, []string{"b<s>", "ba"}},
		{ResponseFormat{Kind: ResponseChoice, Choices: []string{"no", "not so", "灯台"}}, []string{"no", "not so", "灯台"}, []string{"not", ""}},
		{ResponseFormat{Kind: ResponseJSONSchema, Schema: parseJSON(`{"type":"array"}`)}, []string{"[1]"}, []string{"{}"}},
		{ResponseFormat{Kind: ResponseJSONObject}, []string{"{}"}, []string{"[1]"}},
	} {
		raw, turn := must(rawCodec().Prepare(c.format)), prepare(t, testCodec("tags"), Request{Response: c.format})
		for _, reply := range slices.Concat(c.good, c.bad) {
			want := slices.Contains(c.good, reply)
			if writes(raw.NewConstraint(), reply) != want || writes(turn.NewConstraint(), reply) != want {
				t.Errorf("%+v: admitting %q should be %t", c.format, reply, want)
			}
		}
	}
	if must(rawCodec().Prepare(ResponseFormat{})).NewConstraint() != nil {
		t.Error("a free completion has a constraint")
	}
}

func TestWhatTheParserLeavesMatchesTheRegex(t *testing.T) {
	const pattern = `[^a]{3,9}`
	whole, random := regexp.MustCompile("^"+pattern+"$"), rand.New(rand.NewPCG(1, 2))
	for _, format := range formats {
		turn := prepare(t, testCodec(format), Request{Tools: testTools[1:2], Response: ResponseFormat{Kind: ResponseRegex, Regex: pattern}})
		answers := 0
		for range 200 {
			pieces, done := babble(t, turn.NewConstraint(), random)
			events, _ := parsePieces(turn, false, pieces...)
			if reply := Fold(events); done && reply.Calls == nil {
				answers++
				if !whole.MatchString(reply.Text) {
					t.Fatalf("%s: %q gave %q", format, pieces, reply.Text)
				}
			}
		}
		if answers < 50 {
			t.Errorf("%s: only %d answers", format, answers)
		}
	}
}

func TestResponseFormatsThatCannotHoldAreRefused(t *testing.T) {
	for _, format := range []ResponseFormat{
		{Kind: ResponseRegex, Regex: `(a)\1`}, {Kind: ResponseRegex, Regex: `a)(b`}, {Kind: ResponseRegex, Regex: `a[]`},
		{Kind: ResponseChoice}, {Kind: ResponseChoice, Choices: []string{"\xff"}}, {Kind: 99},
	} {
		_, err := rawCodec().Prepare(format)
		if _, refused := errors.AsType[*RequestError](err); !refused {
			t.Errorf("%+v: got %v", format, err)
		}
	}
}
