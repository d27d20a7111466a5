package server

import (
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/idem-llm/idem"
)

// A field works, or is refused.

// both runs a query plainly and as a stream, which must agree.
func (c client) both(q query, script string) answer {
	c.t.Helper()
	plain := c.run(q, script)
	streamed := c.read(c.fold(c.t, c.events(saying(c.path, script), c.body(q, true))))
	streamed.cached = plain.cached
	if !reflect.DeepEqual(plain, streamed) {
		c.t.Errorf("the stream gave %+v, and the plain reply %+v", streamed, plain)
	}
	return plain
}

// with returns further fields, written as JSON without the braces.
func with(t testing.TB, text string) fields { return parse(t, "{"+text+"}").(fields) }

// raw is Completions as a client of one user's message.
var raw = wire{
	name: "completions", path: completionPath,
	encode: func(q query) fields { return fields{"prompt": q.turns[0].text, "max_tokens": max(q.limit, 1)} },
	read: func(reply any) answer {
		a := readChat(reply)
		a.text = textAt(reply, "choices.0.text")
		return a
	},
	fold: func(_ testing.TB, events []any) any {
		reply := events[len(events)-1].(fields)
		reply["choices"] = foldChoices(events)
		return reply
	},
}

// eachRoute is eachDialect, and Completions too.
func eachRoute(t *testing.T, test func(*testing.T, client)) {
	eachDialect(t, idem.Options{}, test)
	t.Run(raw.name, func(t *testing.T) { test(t, client{newXMLSite(t, idem.Options{}), raw}) })
}

// noLimit takes a dialect's own limit out of a request.
const noLimit = `"max_tokens": null, "max_output_tokens": null, `

func TestOtherSpellingsGiveTheSameAnswer(t *testing.T) {
	eachRoute(t, func(t *testing.T, c client) {
		digest := func(extra string) string {
			return c.both(query{limit: 30, extra: with(t, `"temperature": 0, "ignore_eos": true, `+extra)}, "").digest
		}
		plain := digest(`"user": "a"`)
		for _, pair := range [][2]string{
			{`"repeat_penalty": 9, "repeat_last_n": -1`, `"repetition_penalty": 9`},
			{noLimit + `"n_predict": 7`, noLimit + `"max_tokens": 7`},
			{`"logit_bias": [[42, 100], [43, 200], [43, false]]`, `"logit_bias": {"42": 100}`},
		} {
			if got := digest(pair[0]); got != digest(pair[1]) || got == plain {
				t.Errorf("%s is not the same as %s, or does nothing", pair[0], pair[1])
			}
		}
		if digest(`"repeat_penalty": 9, "repeat_last_n": 0`) != plain {
			t.Error("a window of 0 leaves the penalty on")
		}
	})
}

func TestWholeNumbersMayBeWrittenAsFloats(t *testing.T) {
	eachRoute(t, func(t *testing.T, c client) {
		body := c.body(query{limit: 7, extra: fields{"seed": 7, "top_k": 7, "stop_token_ids": []int{7}, "n": 1, "temperature": 2}}, false)
		want := c.read(c.ask(c.path, body))
		for _, seven := range []string{"7.0", "7e0", "0.70E1"} {
			if got := c.read(c.ask(c.path, strings.ReplaceAll(body, "7", seven))); got.digest != want.digest {
				t.Errorf("%s gave %+v, want %+v", seven, got, want)
			}
		}
		expectText(t, textAt(c.refusal(query{extra: fields{"top_k": 7.5}}), "message"), "top_k must be an integer")
	})
	s := newSite(t, Options{}, idem.Options{})
	expect(t, s.ask(completionPath, `{"prompt": [7.0], "return_token_ids": true, "max_tokens": 1}`), fields{"prompt_token_ids.0": 7})
	expect(t, s.ask("/detokenize", `{"tokens": [70.0]}`), fields{"content": s.model.Detokenize([]int32{70})})
}

func TestStopTokensAndIncludedStops(t *testing.T) {
	eachRoute(t, func(t *testing.T, c client) {
		token := fmt.Sprint(`"stop_token_ids": `, c.model.Tokenize("3", false))
		for extra, want := range map[string]string{
			token: "12", `"stop": ["34"]`: "12", `"stop": ["34"], "include_stop_str_in_output": true`: "1234",
			token + `, "include_stop_str_in_output": true`: "123",
		} {
			if a := c.both(query{limit: 9, noThinking: true, extra: with(t, extra)}, "12345"); a.text != want || a.finish == idem.FinishLength {
				t.Errorf("%s gave %+v, want %q", extra, a, want)
			}
		}
		expectText(t, textAt(c.refusal(query{extra: with(t, `"stop_token_ids": [99999]`)}), "message"), "vocabulary")
	})
}

func TestEverySpellingOfAFormatConstrainsARandomModel(t *testing.T) {
	const schema, valid = `{"type": "object", "properties": {"k": {"const": 7}}, "required": ["k"], "additionalProperties": false}`, `^\s*{\s*"k"\s*:\s*7\s*}\s*$`
	eachRoute(t, func(t *testing.T, c client) {
		for extra, pattern := range map[string]string{
			`"json_schema": ` + schema:                       valid,
			`"guided_json": ` + schema:                       valid,
			`"guided_json": ` + asJSON(schema):               valid,
			`"structured_outputs": {"json": ` + schema + `}`: valid,
			`"response_format": {"type": "json_schema", "json_schema": {"schema": ` + schema + `}}`: valid,
			`"response_format": {"type": "json_object"}, "json_schema": ` + schema:                  valid,
			`"structured_outputs": {"json_object": true}`:                                           `^\s*{`,
			`"guided_regex": "x\\d{3}"`:                                                             `^x\d{3}$`,
			`"structured_outputs": {"regex": "x\\d{3}"}`:                                            `^x\d{3}$`,
			`"guided_choice": ["a.b", "no"]`:                                                        `^(a\.b|no)$`,
			`"structured_outputs": {"choice": ["a.b", "no"], "grammar": null}`:                      `^(a\.b|no)$`,
		} {
			if a := c.both(query{limit: 200, noThinking: true, extra: with(t, extra)}, ""); !regexp.MustCompile(pattern).MatchString(a.text) {
				t.Errorf("%s gave %+v", extra, a)
			}
		}
	})
}

func TestEverySpellingOfTheReasoningSwitch(t *testing.T) {
	eachDialect(t, idem.Options{}, func(t *testing.T, c client) {
		for extra, want := range map[string]string{
			`"enable_thinking": false`: "", `"enable_thinking": true`: "123",
			`"think": false`: "", `"think": true`: "123", `"think": "high"`: "123",
			`"reasoning": {"effort": "none"}`: "", `"reasoning": {"enabled": false}`: "", `"reasoning": false`: "",
			`"reasoning": {"effort": "low", "summary": "auto"}`: "123", `"reasoning_effort": "none"`: "",
			`"thinking": {"type": "disabled"}`: "", `"thinking": {"type": "between_tools"}`: "", `"thinking": false`: "",
			`"thinking": {"type": "enabled"}`: "123", `"enable_thinking": false, "reasoning_effort": "high"`: "",
			`"reasoning_budget_tokens": 0`: "",
		} {
			if a := c.both(query{limit: 3, extra: with(t, extra)}, "123"); a.reasoning != want || a.reasoning+a.text != "123" {
				t.Errorf("%s gave %+v", extra, a)
			}
		}
		want := c.both(query{limit: 30, budget: 4}, "")
		for _, extra := range []string{`"reasoning": {"max_tokens": 4}`, `"thinking": {"type": "enabled", "budget_tokens": 4}`, `"reasoning_budget_tokens": 4`} {
			if a := c.both(query{limit: 30, extra: with(t, extra)}, ""); a.digest != want.digest || a.text == "" {
				t.Errorf("%s gave %+v", extra, a)
			}
		}
	})
}

func TestFieldsThatWouldChangeTheAnswerAreRefusedUnlessNeutral(t *testing.T) {
	eachRoute(t, func(t *testing.T, c client) {
		for extra, name := range map[string]string{
			`"mirostat": 2`: "mirostat", `"typical_p": 0.9`: "typical_p", `"dry_multiplier": 0.8`: "dry_multiplier",
			`"grammar": "root ::= \"a\""`: "grammar", `"min_tokens": 5`: "min_tokens", `"bad_words": ["a"]`: "bad_words",
			`"use_beam_search": true`: "use_beam_search", `"truncate_prompt_tokens": 9`: "truncate_prompt_tokens",
			`"structured_outputs": {"grammar": "a"}`: "structured_outputs.grammar", `"guided_regex": "("`: "", `"guided_choice": []`: "",
			`"repeat_penalty": 1.1, "repeat_last_n": 64`: "repeat_last_n", `"repeat_penalty": 1.1, "repetition_penalty": 1.2`: "repeat_penalty",
			`"n_predict": 5`: "n_predict", `"guided_regex": "a", "json_schema": {}`: "guided_regex",
		} {
			for _, stream := range []bool{false, true} {
				if r := c.send(c.path, c.body(query{extra: with(t, extra)}, stream)); r.status != http.StatusBadRequest || !strings.Contains(r.body, `"message":"`+name) {
					t.Errorf("%s gave %d %s", extra, r.status, r.body)
				}
			}
		}
		neutral := with(t, `"mirostat": 0, "mirostat_tau": 5, "typical_p": 1.0, "dry_multiplier": 0, "dry_base": 1.75, "grammar": "", "lora": [],
			"min_tokens": 0, "bad_words": [], "use_beam_search": false, "skip_special_tokens": true, "allowed_token_ids": null,
			"repeat_penalty": 1, "repeat_last_n": 64, "id_slot": 3, "top_k": -1, "top_n_sigma": -1, "n_predict": 5`)
		if c.both(query{limit: 5, extra: neutral}, "").digest != c.run(query{limit: 5, extra: fields{"top_k": 0}}, "").digest {
			t.Error("neutral values changed the answer")
		}
		if log := c.log.String(); strings.Count(log, "unknown field") != 1 || !strings.Contains(log, "field=a_field_of_the_future") {
			t.Errorf("the log is\n%s", log)
		}
	})
	eachDialect(t, idem.Options{}, func(t *testing.T, c client) {
		expectText(t, textAt(c.refusal(query{extra: with(t, `"think": true, "enable_thinking": false`)}), "message"), "think and enable_thinking disagree")
	})
}

func TestUnknownFieldsAreLoggedOnceAndWithinBounds(t *testing.T) {
	s := newSite(t, Options{}, idem.Options{})
	body := with(t, `"prompt": "a", "max_tokens": 1, "stream_options": {"novel": "private"}`)
	body[strings.Repeat("x", 1000)] = 1
	s.ask(completionPath, asJSON(body))
	s.ask(completionPath, asJSON(body))
	if log := s.log.String(); strings.Count(log, "field=stream_options.novel ") != 1 || strings.Contains(log, "private") || strings.Count(log, "xxxx") != maxFieldName/4 {
		t.Errorf("the log is\n%s", log)
	}
	maps.Copy(body, with(t, strings.Trim(many(2*maxUnknownFields, `"f#": 1`), "[]")))
	s.ask(completionPath, asJSON(body))
	if lines := strings.Count(s.log.String(), "unknown field"); lines != maxUnknownFields {
		t.Errorf("%d lines were logged", lines)
	}
}

func TestALimitOfZeroWarmsTheCache(t *testing.T) {
	eachRoute(t, func(t *testing.T, c client) {
		q := query{turns: []turn{{role: "user", text: strings.Repeat("1234567 ", 50)}}, extra: with(t, noLimit+`"n_predict": 0`)}
		if c.name == "messages" {
			q.extra = fields{"max_tokens": 0}
		}
		warmed := c.both(q, "")
		q.limit, q.extra = 1, nil
		if next := c.run(q, ""); warmed.text+warmed.reasoning != "" || warmed.finish != idem.FinishLength || next.cached < next.prompt*95/100 {
			t.Errorf("got %+v and then %+v", warmed, next)
		}
	})
}

func TestAFullContextHasItsOwnStopReason(t *testing.T) {
	c := client{newXMLSite(t, idem.Options{Context: 64}), wires[2]}
	for limit, reason := range map[int]string{3: "max_tokens", 1000: "model_context_window_exceeded"} {
		q := query{limit: limit, extra: fields{"ignore_eos": true}}
		expect(t, c.ask(c.path, c.body(q, false)), fields{"stop_reason": reason})
		expect(t, c.fold(t, c.events(c.path, c.body(q, true))), fields{"stop_reason": reason})
	}
}

func TestTokenizeTakesAPrompt(t *testing.T) {
	s := newSite(t, Options{}, idem.Options{Context: 500})
	want := s.model.Tokenize("a text", true)
	expect(t, s.ask("/tokenize", `{"prompt": "a text"}`), fields{"count": len(want), "tokens.0": int(want[0]), "max_model_len": 500})
	if r := s.send("/tokenize", `{"content": "a", "with_pieces": true}`); r.status != http.StatusBadRequest {
		t.Errorf("got %+v", r)
	}
}

func TestAllowedToolsInChat(t *testing.T) {
	c := client{newXMLSite(t, idem.Options{}), wires[0]}
	extra := with(t, `"tools": [{"function": {"name": "a"}}, {"function": {"name": "b"}}, {"function": {"name": "c"}}],
		"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [{"type": "function", "function": {"name": "b"}}]}}`)
	for seed := range 5 {
		extra["seed"] = seed
		reply := c.fold(t, c.events(c.path, c.body(query{limit: 60, noThinking: true, extra: extra}, true)))
		expect(t, reply, fields{"choices.0.message.tool_calls.0.function.name": "b"})
	}
}

func TestReasoningCanBeLeftOutOfAChatsReply(t *testing.T) {
	c := client{newXMLSite(t, idem.Options{}), wires[0]}
	if a := c.both(query{extra: fields{"include_reasoning": false}}, thought+"Yes."); a.reasoning != "" || a.text != "Yes." {
		t.Errorf("got %+v", a)
	}
}
