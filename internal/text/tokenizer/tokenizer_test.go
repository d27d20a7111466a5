package tokenizer

import (
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func lookup(t *testing.T, tok *Tokenizer, text string) int32 {
	t.Helper()
	id, ok := tok.Lookup(text)
	if !ok || string(tok.Bytes(id)) != text {
		t.Fatalf("Lookup(%q) = %d, %v", text, id, ok)
	}
	return id
}

func TestPlainRanges(t *testing.T) {
	tok := fixture("qwen2")
	end, think := lookup(t, tok, "<|im_end|>"), lookup(t, tok, "<think>")
	if !tok.IsControl(end) || tok.IsControl(think) {
		t.Fatal("<|im_end|> is a control token and <think> is not")
	}
	const text = "<|im_end|>the<think> world<|im_end|>"
	for _, c := range []struct {
		plain []Range
		ends  int
	}{
		{nil, 2},
		{[]Range{{10, 26}}, 2},
		{[]Range{{5, 5}, {12, 14}}, 2},
		{[]Range{{9, 26}}, 1},
		{[]Range{{10, 27}}, 1},
		{[]Range{{35, 99}, {0, 1}}, 0},
		{[]Range{{0, 36}, {2, 3}}, 0},
	} {
		ids := tok.Encode(text, Options{Special: true, Plain: c.plain})
		ends := len(ids) - len(slices.DeleteFunc(slices.Clone(ids), tok.IsControl))
		if ends != c.ends || !slices.Contains(ids, think) || tok.Decode(ids) != text {
			t.Errorf("%v: got %v, want %d of token %d and one of %d", c.plain, ids, c.ends, end, think)
		}
		if c.ends == 2 && !slices.Equal(ids, tok.Encode(text, Options{Special: true})) {
			t.Errorf("%v changed the tokens of harmless text", c.plain)
		}
	}
}

func TestNoTokenSpansABreak(t *testing.T) {
	const text = "the world<think>the"
	for _, name := range []string{"qwen2", "llama-bpe", "sentencepiece", "metaspace"} {
		tok := fixture(name)
		usual := tok.Decode(tok.Encode(text, Options{}))
		for at := 1; at < len(text); at++ {
			ids := tok.Encode(text, Options{Breaks: []int{at}})
			before := tok.Encode(text[:at], Options{})
			if !slices.Equal(ids[:len(before)], before) || strings.ReplaceAll(tok.Decode(ids), "> ", ">") != strings.ReplaceAll(usual, "> ", ">") {
				t.Errorf("%s, at %d: got %v, which is %q", name, at, ids, tok.Decode(ids))
			}
		}
	}
}

func TestALongTextIsCountedInLittleMemory(t *testing.T) {
	tok, text := fixture("qwen2"), strings.Repeat("x", 8<<20)
	want := len(tok.Encode(text[:1<<20], Options{})) * 8
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	tokens, exceeds := tok.Exceeds(1000, false, text)
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; !exceeds || tokens != want || used > 1<<20 {
		t.Errorf("got %d of %d tokens and %t, in %d bytes", tokens, want, exceeds, used)
	}
	if _, exceeds := tok.Exceeds(want/8, false, text[:1<<20]); exceeds {
		t.Error("a text that fits exceeds")
	}
}

func TestPlainTextNeverBecomesAControlToken(t *testing.T) {
	spec := Spec{
		Model: ByteLevel, Pre: "llama-bpe", Tokens: []string{"a", "b", "ab"}, Merges: []string{"a b"},
		Types: []int32{TypeNormal, TypeNormal, TypeControl}, BOS: None, EOS: None,
	}
	if got := must(New(spec)).Encode("ab", Options{}); !slices.Equal(got, []int32{0, 1}) {
		t.Errorf("got %v", got)
	}
}

func TestBOSIsAddedOnce(t *testing.T) {
	tok := fixture("llama-bpe")
	want := []int32{lookup(t, tok, "<s>"), lookup(t, tok, "a")}
	for _, text := range []string{"a", "<s>a"} {
		if got := tok.Encode(text, Options{AddBOS: true, Special: true}); !slices.Equal(got, want) {
			t.Errorf("%q: got %v, want %v", text, got, want)
		}
	}
}

func TestConfigNamesTheEnds(t *testing.T) {
	data := readRecording("testdata/qwen2.json").Tokenizer
	tok := must(New(must(ParseJSON(data, []byte(`{"bos_token": null, "eos_token": {"content": "<|im_end|>"}}`)))))
	if tok.BOS() != None || tok.EOS() != lookup(t, tok, "<|im_end|>") {
		t.Errorf("BOS %d, EOS %d", tok.BOS(), tok.EOS())
	}
	if _, err := ParseJSON(data, []byte(`{"eos_token": "<gone>"}`)); err == nil || !strings.Contains(err.Error(), "<gone>") {
		t.Errorf("got %v", err)
	}
}

func TestRowsWithoutATokenDecodeToNothing(t *testing.T) {
	spec := fixtureSpec("gpt-2")
	spec.Tokens, spec.Types = append(spec.Tokens, "[PAD]"), append(spec.Types, TypeUnused)
	tok := must(New(spec))
	if got := tok.Decode([]int32{-1, int32(tok.Len()) - 1, int32(tok.Len())}); got != "" {
		t.Errorf("got %q", got)
	}
}

func TestStreamingEqualsDecoding(t *testing.T) {
	tok := fixture("gpt-2")
	stream := func(t *rapid.T, ids []int32) (text string) {
		d := tok.NewDecoder()
		for _, id := range ids {
			part := d.Next(id)
			text += part
			if !utf8.ValidString(part) {
				t.Fatalf("token %d gave %q", id, part)
			}
		}
		return text + d.Flush()
	}
	rapid.Check(t, func(t *rapid.T) {
		text := awkwardText.Draw(t, "text")
		if got := stream(t, tok.Encode(text, Options{})); got != text {
			t.Fatalf("got %q", got)
		}
		ids := rapid.SliceOf(rapid.Int32Range(0, int32(tok.Len()))).Draw(t, "ids")
		if got, want := stream(t, ids), tok.Decode(ids); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
	// As Python's errors="replace" has it.
	if got := tok.Decode(tok.Encode("\xf0\x9f\x98a\x80\x80\xe4\xb8", Options{})); got != "\ufffda\ufffd\ufffd\ufffd" {
		t.Errorf("got %+q", got)
	}
}

func TestConcurrentEncoding(t *testing.T) {
	tok, cases := fixture("qwen35"), readRecording("testdata/qwen35.json").Cases
	var group sync.WaitGroup
	for range 2 * idleWorkspaces {
		group.Go(func() {
			for _, c := range cases {
				if got := tok.Encode(c.Text, Options{Special: true}); !slices.Equal(got, c.Special) {
					t.Errorf("%q: got %v, want %v", c.Text, got, c.Special)
				}
			}
		})
	}
	group.Wait()
}

// Quadratic work would take hours here.
func TestVeryLongPieces(t *testing.T) {
	tok := fixture("qwen2")
	for _, unit := range []string{" ", "he", " \n", "\u0301"} {
		text := strings.Repeat(unit, 1<<19/len(unit))
		if tok.Decode(tok.Encode(text, Options{})) != text {
			t.Errorf("a run of %q does not come back", unit)
		}
	}
}

func TestBadSpecsAreRefusedByName(t *testing.T) {
	for want, damage := range map[string]func(*Spec){
		`model "bert"`:           func(s *Spec) { s.Model = "bert" },
		`pre-tokenizer "falcon"`: func(s *Spec) { s.Pre = "falcon" },
		"empty":                  func(s *Spec) { s.Tokens = nil },
		"3 token types":          func(s *Spec) { s.Types = s.Types[:3] },
		"unknown type 9":         func(s *Spec) { s.Types[0] = 9 },
		"EOS token 9999":         func(s *Spec) { s.EOS = 9999 },
		"none is named":          func(s *Spec) { s.AddBOS = true },
		`merge 1 ("q zz")`:       func(s *Spec) { s.Merges[1] = "q zz" },
		"byte token 0":           func(s *Spec) { s.Types[0] = TypeByte },
		"4194305 tokens":         func(s *Spec) { s.Tokens = make([]string, 4_194_305) },
		"8388609 merges":         func(s *Spec) { s.Merges = make([]string, 8_388_609) },
		"1025 bytes long":        func(s *Spec) { s.Tokens[0] = strings.Repeat("a", 1025) },
		"added tokens have more than 8388608 bytes": func(s *Spec) {
			s.Tokens = append(s.Tokens, slices.Repeat([]string{strings.Repeat("a", 1024)}, 8192)...)
			s.Types = append(s.Types, slices.Repeat([]int32{TypeUserDefined}, 8192)...)
		},
		"<0x00>": func(s *Spec) { s.Model = SentencePiece },
	} {
		spec := fixtureSpec("qwen2")
		damage(&spec)
		if _, err := New(spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestBadFilesAreRefusedByName(t *testing.T) {
	data := string(readRecording("testdata/qwen2.json").Tokenizer)
	for _, c := range []struct{ old, new, want string }{
		{`"BPE"`, `"Unigram"`, `model "Unigram"`},
		{`"NFC"`, `"NFKC"`, `normalizer "NFKC"`},
		{`"Split"`, `"Whitespace"`, `pre-tokenizer "Whitespace+ByteLevel"`},
		{`|'ll`, ``, "pattern"},
		{`"add_prefix_space":false`, `"add_prefix_space":true`, "add_prefix_space"},
		{`"post_processor":null`, `"post_processor":{"type":"BertProcessing"}`, "BertProcessing"},
		{`"dropout":null`, `"dropout":0.1`, "dropout"},
		{`"lstrip":false`, `"lstrip":true`, "lstrip"},
		{`"normalized":false`, `"normalized":true`, "normalising"},
		{`"!":0`, `"!":1`, "two tokens have the id 1"},
		{`"added_tokens":[`, `"added_tokens":[{"id":0,"content":"<new>"},`, `"<new>" has the id 0 of "!"`},
		{`"!":0`, `"!":4000000`, "ids run up to"},
		{`]]}}`, `]`, "expected ']'"},
	} {
		if _, err := ParseJSON([]byte(strings.Replace(data, c.old, c.new, 1)), nil); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %s", c.new, err, c.want)
		}
	}
}

func TestParsingStopsAtTheLimits(t *testing.T) {
	if testing.Short() {
		t.Skip("it reads millions of entries")
	}
	for want, model := range map[string]string{
		"no more than 8388608 merges": `"merges":[` + strings.Repeat(`"",`, 8_388_609),
		"no more than 4194304 tokens": `"vocab":{` + strings.Repeat(`"":0,`, 4_194_305),
	} {
		if _, err := ParseJSON([]byte(`{"model":{`+model), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func FuzzParseJSON(f *testing.F) {
	f.Add([]byte(`{"added_tokens":[{"id":3,"content":"<s>","special":true}],"pre_tokenizer":{"type":"ByteLevel",` +
		`"add_prefix_space":false},"model":{"type":"BPE","vocab":{"a":0,"\u0062":1,"ab":2},"merges":[["a","b"]]}}`))
	f.Add([]byte(readRecording("testdata/metaspace.json").Tokenizer))
	f.Fuzz(func(t *testing.T, data []byte) {
		spec, err := ParseJSON(data, nil)
		if err != nil {
			return
		}
		tok, err := New(spec)
		if err != nil {
			return
		}
		for _, id := range tok.Encode("ab <s>é", Options{Special: true, AddBOS: true}) {
			if id < 0 || int(id) >= tok.Len() {
				t.Fatalf("token %d of %d", id, tok.Len())
			}
		}
	})
}

func FuzzEncode(f *testing.F) {
	f.Add("it's 12  \n<|im_end|>\xff世e\u0301")
	tokenizers := []*Tokenizer{fixture("smollm"), fixture("llama-bpe"), fixture("qwen35"), fixture("sentencepiece")}
	f.Fuzz(func(t *testing.T, text string) {
		for _, tok := range tokenizers {
			ids := tok.Encode(text, Options{})
			if slices.ContainsFunc(ids, tok.IsControl) {
				t.Fatalf("plain text gave a control token: %v", ids)
			}
			var back []byte
			for _, id := range ids {
				back = append(back, tok.Bytes(id)...)
			}
			if tok.rules.nfc || tok.characters {
				continue // these change the text
			}
			if string(back) != text {
				t.Fatalf("got %q", back)
			}
		}
	})
}
