package tokenizer

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"
)

const embedders = "../../../testdata/models/embedders/"

type wordPieceRecording struct {
	Texts    []string
	Settings []struct {
		Normalizer json.RawMessage
		Tokens     [][]int32
	}
	Pairs []struct {
		Limit  int
		Texts  [2]string
		Tokens []int32
		Types  []uint8
	}
}

func readWordPieces(t *testing.T) (r wordPieceRecording) {
	if err := json.Unmarshal(must(os.ReadFile(embedders+"wordpiece.json")), &r); err != nil || len(r.Settings) == 0 || len(r.Pairs) == 0 {
		t.Fatalf("no cases; %v", err)
	}
	return r
}

// wordPiecesWith returns the fixture's tokenizer.json with one key replaced.
func wordPiecesWith(key string, value []byte) []byte {
	var file map[string]json.RawMessage
	must(0, json.Unmarshal(must(os.ReadFile(embedders+"bert-mean/tokenizer.json")), &file))
	file[key] = value
	return must(json.Marshal(file))
}

func TestWordPieceUnderEveryNormaliser(t *testing.T) {
	r := readWordPieces(t)
	for _, s := range r.Settings {
		tok := must(New(must(ParseFramedJSON(wordPiecesWith("normalizer", s.Normalizer), nil))))
		for i, text := range r.Texts {
			if got := tok.Encode(text, Options{AddBOS: true, Special: true}); !slices.Equal(got, s.Tokens[i]) {
				t.Errorf("%s: %+q gave %v, want %v", s.Normalizer, text, got, s.Tokens[i])
			}
		}
	}
}

func TestPairsAreFramedAndCut(t *testing.T) {
	for key, value := range map[string]string{
		"padding": "null", "post_processor": `{"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]}`,
	} {
		tok := must(New(must(ParseFramedJSON(wordPiecesWith(key, []byte(value)), nil))))
		frame := tok.Frames().Pair
		for _, p := range readWordPieces(t).Pairs {
			tokens, types := frame.Fill(frame.Cut(p.Limit, tok.Encode(p.Texts[0], Options{}), tok.Encode(p.Texts[1], Options{})))
			if !slices.Equal(tokens, p.Tokens) || !slices.Equal(types, p.Types) {
				t.Errorf("%+v gave %v of the types %v", p, tokens, types)
			}
		}
	}
}

func TestBadWordPiecesAreRefusedByName(t *testing.T) {
	for _, c := range [][3]string{
		{"normalizer", `{"type": "NFKC"}`, "NFKC"},
		{"pre_tokenizer", `{"type": "Whitespace"}`, "Whitespace"},
		{"post_processor", `{"type": "RobertaProcessing"}`, "RobertaProcessing"},
		{"post_processor", `{"type": "TemplateProcessing", "single": []}`, "each text once"},
		{"post_processor", `{"type": "BertProcessing", "cls": ["", 2], "sep": ["", 9999]}`, "outside the vocabulary"},
		{"model", `{"type": "WordPiece", "continuing_subword_prefix": "@@"}`, "@@"},
	} {
		if _, err := ParseFramedJSON(wordPiecesWith(c[0], []byte(c[1])), nil); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s: got %v", c[1], err)
		}
	}
}
