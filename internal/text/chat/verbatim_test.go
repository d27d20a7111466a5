package chat

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/idem-llm/idem/internal/text/tokenizer"
)

// rippleCodec has no token for any tag. As in the real vocabulary, a token straddles a tag's end.
func rippleCodec() *Codec {
	spec := must(tokenizer.ParseJSON([]byte(readFixture("tokenizer.json")), nil))
	spec.Tokens, spec.Types = append(spec.Tokens, ">Ċ"), append(spec.Types, tokenizer.TypeNormal)
	spec.Merges = slices.Insert(spec.Merges, 0, "> Ċ")
	tok := must(tokenizer.New(spec))
	stop, _ := tok.Lookup("<|im_end|>")
	return NewCodec(must(NewTemplate(testTemplate("ripple"), Options{})), tok, tok.Len(), []int32{stop})
}

func TestARippleReplySentBackExtendsItsPrompt(t *testing.T) {
	codec := rippleCodec()
	prose := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"\n", " ", "\r", "a", "</th", "<tool", ">"}), 0, 5),
		func(parts []string) string { return strings.Join(parts, "") })
	calls := rapid.SliceOfN(rapid.Just(ToolCall{Name: "edit", Arguments: `{"text": "é\n</tool_call>", "line": 7}`}), 0, 2)
	rapid.Check(t, func(t *rapid.T) {
		want := Reply{Reasoning: prose.Draw(t, "reasoning"), Text: prose.Draw(t, "text")}
		want.Calls = append(want.Calls, calls.Draw(t, "calls")...)
		output := want.Text
		if want.Reasoning != "" {
			output = "<think>\n" + want.Reasoning + "\n</think>\n" + want.Text
		}
		for _, call := range want.Calls {
			if output != "" {
				output += "\n"
			}
			output += tagCall(call.Name, call.Arguments)
		}

		req := Request{Tools: testTools, Messages: []Message{say(User, "hi")}}
		turn := prepare(t, codec, req)
		constraint, decoder := turn.NewConstraint(), codec.tokenizer.NewDecoder()
		tokens := codec.tokenizer.Encode(output+"<|im_end|>", tokenizer.Options{Special: true})
		var pieces []string
		for i, token := range tokens {
			if !allows(constraint, token) || constraint.Accept(token) != nil {
				t.Fatalf("token %d of %q is refused", i, output)
			}
			pieces = append(pieces, decoder.Next(token))
		}
		events, _ := parsePieces(turn, false, pieces[:len(pieces)-1]...)
		got := Fold(events)
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("%q gave %#v", output, got)
		}

		reply := Message{Role: Assistant, Reasoning: got.Reasoning, Content: Text(got.Text), ToolCalls: got.Calls}
		req.Messages = append(req.Messages, reply, say(User, "go on"))
		next := prepare(t, codec, req)
		if !strings.HasPrefix(next.Text, turn.Text+output+"<|im_end|>") {
			t.Fatalf("%q came back in %q", output, next.Text)
		}
		// White space at the start of a reply may share a token with the prompt's last line break.
		seen := slices.Concat(turn.Tokens, tokens)
		if output == strings.TrimLeft(output, whitespace) && !slices.Equal(next.Tokens[:len(seen)], seen) {
			t.Fatalf("%q came back as other tokens", output)
		}
	})
}

func TestABudgetClosesRipplesReasoningAsTheTemplateDoes(t *testing.T) {
	codec := rippleCodec()
	c := prepare(t, codec, Request{Thinking: Thinking{Budget: 2}}).NewConstraint()
	for _, token := range codec.tokenizer.Encode("<think>\n!?", tokenizer.Options{}) {
		accept(t, c, token)
	}
	for _, token := range codec.tokenizer.Encode("\n</think>\n", tokenizer.Options{}) {
		if !allows(c, token) || allows(c, 0) {
			t.Fatalf("%q is not forced", codec.tokenizer.Bytes(token))
		}
		accept(t, c, token)
	}
	if !allows(c, 0) {
		t.Error("the answer is not free")
	}
}

func TestOnlyTheFirstByteOpensRipplesReasoning(t *testing.T) {
	turn := prepare(t, testCodec("ripple"), Request{Response: ResponseFormat{Kind: ResponseJSONObject}})
	if reply := "<think>\na\n</think>\n{}"; !admits(turn, reply) || admits(turn, "\n"+reply) {
		t.Error("the grammar and the parser disagree on where reasoning starts")
	}
}
