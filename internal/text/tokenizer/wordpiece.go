package tokenizer

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/unicode/rangetable"
)

// WordRules are the settings of BERT's normaliser and of WordPiece.
type WordRules struct {
	Clean        bool // drops control characters
	Ideographs   bool // makes each Chinese character a word
	StripAccents bool
	Lowercase    bool
	Unknown      int32 // the token of a word that cannot be spelled
	LongestWord  int   // in characters; a longer one is unknown
}

// continuing marks a token that does not begin a word.
const continuing = "##"

func (f *jsonFile) describeWordPiece(spec *Spec) error {
	normalizers := f.normalizer.flatten()
	switch normalizer, pre := kinds(normalizers), kinds(f.preTokenizer.flatten()); {
	case normalizer != "BertNormalizer" || pre != "BertPreTokenizer":
		return fmt.Errorf("unsupported normalizer %q with pre-tokenizer %q for WordPiece", normalizer, pre)
	case f.continuing != continuing:
		return fmt.Errorf("unsupported continuing_subword_prefix %.60q", f.continuing)
	}
	if err := f.listTokens(spec); err != nil {
		return err
	}
	n := normalizers[0]
	rules := &WordRules{
		Clean: onByDefault(n.CleanText), Ideographs: onByDefault(n.HandleChineseChars), Lowercase: onByDefault(n.Lowercase),
		Unknown: int32(slices.Index(spec.Tokens, f.unknown)), LongestWord: f.longestWord,
	}
	rules.StripAccents = rules.Lowercase
	if n.StripAccents != nil {
		rules.StripAccents = *n.StripAccents
	}
	spec.Model, spec.Words = WordPiece, rules
	return nil
}

// loadWordPiece spells a token that begins a word with a space first, and one that continues it with no mark.
func (t *Tokenizer) loadWordPiece(spec *Spec) (err error) {
	rules := *spec.Words
	switch {
	case rules.Unknown < 0 || int(rules.Unknown) >= len(spec.Tokens):
		return errors.New("the unknown token is not in the vocabulary")
	case rules.LongestWord < 1 || rules.LongestWord > maxTokenLength:
		return fmt.Errorf("max_input_chars_per_word is %d, but must be from 1 to %d", rules.LongestWord, maxTokenLength)
	}
	t.words = &rules
	t.vocab, err = newVocabulary(spec, func(dst []byte, token string) []byte {
		if rest, ok := strings.CutPrefix(token, continuing); ok && rest != "" {
			return append(dst, rest...)
		}
		return append(append(dst, ' '), token...)
	})
	return err
}

// encodeWords appends the tokens of text that holds no added token.
func (t *Tokenizer) encodeWords(ids []int32, w *workspace, text string) []int32 {
	rules, word, length := t.words, append(w.text[:0], ' '), 0
	endWord := func() {
		if length > rules.LongestWord {
			ids = append(ids, rules.Unknown)
		} else if length > 0 {
			ids = t.spellWord(ids, word)
		}
		word, length = word[:1], 0
	}
	add := func(r rune) {
		length++
		if length <= rules.LongestWord {
			word = utf8.AppendRune(word, r)
		}
	}
	for _, r := range rules.cleanAndDecompose(text) {
		switch {
		case rules.StripAccents && inCategory(r, unicode.Mn):
		case unicode.IsSpace(r):
			endWord()
		case isPunctuation(r) || rules.Ideographs && isIdeograph(r):
			endWord()
			add(r)
			endWord()
		case rules.Lowercase && r == 'İ': // the one letter whose lower case is two characters
			add('i')
			add('\u0307')
		case rules.Lowercase:
			add(unicode.ToLower(r))
		default:
			add(r)
		}
	}
	endWord()
	w.text = word
	return ids
}

// spellWord takes the longest token again and again. The word has a space first.
func (t *Tokenizer) spellWord(ids []int32, word []byte) []int32 {
	before := len(ids)
	for len(word) > 0 {
		end := len(word)
		id := t.vocab.find(word)
		for id == None {
			_, n := utf8.DecodeLastRune(word[:end])
			end -= n
			if end == 0 || word[end-1] == ' ' {
				return append(ids[:before], t.words.Unknown)
			}
			id = t.vocab.find(word[:end])
		}
		ids, word = append(ids, id), word[end:]
	}
	return ids
}

func (w *WordRules) cleanAndDecompose(text string) string {
	if w.Clean {
		text = strings.Map(func(r rune) rune {
			if isControl(r) {
				return -1
			}
			return r
		}, text)
	}
	if w.StripAccents {
		return norm.NFD.String(text)
	}
	return text
}

// categorised are the characters whose categories Hugging Face's tokenizers know. Holding to them also keeps
// a text's tokens from changing with Go's tables.
var categorised = rangetable.Assigned("8.0.0")

// recategorised are those among them whose category was another then.
var recategorised = map[rune]*unicode.RangeTable{
	0x166D: unicode.P, 0x1734: unicode.Mn, 0x1885: unicode.L, 0x1886: unicode.L, 0xA9BD: unicode.Mc, 0x111C9: unicode.P,
}

func inCategory(r rune, category *unicode.RangeTable) bool {
	if r < utf8.RuneSelf {
		return false
	}
	if then, ok := recategorised[r]; ok {
		return then == category
	}
	return unicode.Is(category, r) && unicode.Is(categorised, r)
}

func isControl(r rune) bool {
	if r < utf8.RuneSelf {
		return unicode.IsControl(r) && r != '\t' && r != '\n' && r != '\r'
	}
	return r == utf8.RuneError || unicode.IsControl(r) || inCategory(r, unicode.Cf) || unicode.Is(unicode.Co, r)
}

// isPunctuation counts ASCII's symbols too.
func isPunctuation(r rune) bool {
	if r < utf8.RuneSelf {
		return unicode.IsPunct(r) || unicode.IsSymbol(r)
	}
	return inCategory(r, unicode.P)
}

// ideographs are the blocks that BERT's normaliser sets apart.
var ideographs = &unicode.RangeTable{
	R16: []unicode.Range16{{Lo: 0x3400, Hi: 0x4DBF, Stride: 1}, {Lo: 0x4E00, Hi: 0x9FFF, Stride: 1}, {Lo: 0xF900, Hi: 0xFAFF, Stride: 1}},
	R32: []unicode.Range32{
		{Lo: 0x20000, Hi: 0x2A6DF, Stride: 1}, {Lo: 0x2A700, Hi: 0x2B81F, Stride: 1},
		{Lo: 0x2B920, Hi: 0x2CEAF, Stride: 1}, {Lo: 0x2F800, Hi: 0x2FA1F, Stride: 1},
	},
}

func isIdeograph(r rune) bool { return r >= utf8.RuneSelf && unicode.Is(ideographs, r) }
