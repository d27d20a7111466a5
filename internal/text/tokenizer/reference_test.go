package tokenizer

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/files/gguf"
)

var casesFolder = flag.String("cases", "testdata", "folder written by tools/reference/tokenizer_cases.py")

// recording is what Hugging Face tokenizers made of some texts.
type recording struct {
	Tokenizer json.RawMessage
	Empty     []int32 // the empty text, with the model's own additions
	Cases     []struct {
		Text           string
		Special, Plain []int32 // Plain is absent where it is the same
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func readRecording(path string) (r recording) {
	must(0, json.Unmarshal(must(os.ReadFile(path)), &r))
	return r
}

func fixtureSpec(name string) Spec {
	return must(ParseJSON(readRecording("testdata/"+name+".json").Tokenizer, nil))
}

func fixture(name string) *Tokenizer { return must(New(fixtureSpec(name))) }

func (r recording) check(t *testing.T, spec Spec) {
	t.Helper()
	tok := must(New(spec))
	if got := tok.Encode("", Options{AddBOS: true}); !slices.Equal(got, r.Empty) {
		t.Errorf("empty text: got %v, want %v", got, r.Empty)
	}
	for _, c := range r.Cases {
		if c.Plain == nil {
			c.Plain = c.Special
		}
		for special, want := range map[bool][]int32{true: c.Special, false: c.Plain} {
			if got := tok.Encode(c.Text, Options{Special: special}); !slices.Equal(got, want) {
				t.Fatalf("%+q, special %v:\n got %v\nwant %v", c.Text, special, got, want)
			}
		}
	}
}

func TestRecorded(t *testing.T) {
	paths := must(filepath.Glob(filepath.Join(*casesFolder, "*.json")))
	if len(paths) == 0 {
		t.Fatalf("no recordings in %s", *casesFolder)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			r := readRecording(path)
			spec := must(ParseJSON(r.Tokenizer, nil))
			r.check(t, spec)
			if spec.NFC != nil || spec.IgnoreMerges != nil {
				t.Errorf("the name %s does not imply its rules, which llama.cpp goes by", spec.Pre)
			}
			t.Logf("%d texts, as %s/%s", len(r.Cases), spec.Model, spec.Pre)
		})
	}
}

func TestScoresStandInForMerges(t *testing.T) {
	spec := fixtureSpec("sentencepiece")
	spec.Merges = nil
	readRecording("testdata/sentencepiece.json").check(t, spec)
}

func TestPublicGPT2Cases(t *testing.T) {
	const path = "../../../../shared/data/tokenizer/ggml-vocab-gpt-2.gguf"
	if _, err := os.Stat(path); err != nil {
		t.Skipf("llama.cpp's tokenizer cases are absent: %v", err)
	}
	file := must(gguf.Open(path))
	t.Cleanup(func() { must(0, file.Close()) })
	spec := Spec{
		Model: file.Value("tokenizer.ggml.model").(string), Pre: file.Value("tokenizer.ggml.pre").(string),
		Tokens: must(file.Strings("tokenizer.ggml.tokens")), Merges: must(file.Strings("tokenizer.ggml.merges")),
		Types: file.Value("tokenizer.ggml.token_type").([]int32), BOS: None, EOS: None,
	}
	tok := must(New(spec))
	texts := strings.Split(string(must(os.ReadFile(path+".inp"))), "\n__ggml_vocab_test__\n")
	lines := strings.Split(string(must(os.ReadFile(path+".out"))), "\n")
	if len(texts) != 47 || len(lines) != 47 {
		t.Fatalf("%d texts and %d lines, want 46 of each", len(texts)-1, len(lines)-1)
	}
	for i, text := range texts {
		ids := tok.Encode(text, Options{})
		if got, want := fmt.Sprint(ids), "["+strings.TrimSpace(lines[i])+"]"; got != want {
			t.Errorf("%q:\n got %s\nwant %s", text, got, want)
		}
		if got := tok.Decode(ids); got != text {
			t.Errorf("%q decodes to %q", text, got)
		}
	}
}
