package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// ParseJSON reads a Hugging Face tokenizer.json into a Spec, for New or for
// writing a GGUF. config is the tokenizer_config.json beside it, which names
// BOS and EOS, or nil.
func ParseJSON(data, config []byte) (Spec, error) { return parseJSON(data, config, false) }

// ParseFramedJSON is ParseJSON for an embedder or a reranker, whose Spec has Frames and may be WordPiece.
func ParseFramedJSON(data, config []byte) (Spec, error) { return parseJSON(data, config, true) }

func parseJSON(data, config []byte, framed bool) (Spec, error) {
	spec := Spec{BOS: None, EOS: None}
	file, err := scanFile(string(data))
	if err == nil {
		err = file.describe(&spec, framed)
	}
	if err != nil {
		return Spec{}, fmt.Errorf("tokenizer.json: %w", err)
	}
	if len(config) > 0 {
		if err := spec.nameEnds(config); err != nil {
			return Spec{}, fmt.Errorf("tokenizer_config.json: %w", err)
		}
	}
	return spec, nil
}

// jsonFile is the content of a tokenizer.json.
type jsonFile struct {
	added                                []addedEntry
	normalizer, preTokenizer, processing *stage

	model                      string
	vocab                      []vocabEntry
	merges                     []string
	unknown, continuing        string
	longestWord                int
	byteFallback, ignoreMerges bool
}

type vocabEntry struct {
	token string
	id    int
}

type addedEntry struct {
	ID             int
	Content        string
	Special        bool
	Normalized     bool
	Lstrip, Rstrip bool
	SingleWord     bool `json:"single_word"`
}

func scanFile(text string) (*jsonFile, error) {
	f, s := &jsonFile{model: "BPE"}, &scanner{text: text}
	s.object(func(key string) {
		switch key {
		case "added_tokens":
			s.decode(&f.added)
		case "normalizer":
			s.decode(&f.normalizer)
		case "pre_tokenizer":
			s.decode(&f.preTokenizer)
		case "post_processor":
			s.decode(&f.processing)
		case "model":
			s.object(func(key string) { f.scanModelField(s, key) })
		default:
			s.decode(new(json.RawMessage))
		}
	})
	if s.peek(); s.at < len(text) {
		s.fail("the end of the file")
	}
	return f, s.err
}

func (f *jsonFile) scanModelField(s *scanner, key string) {
	switch key {
	case "type":
		if s.decode(&f.model); s.err == nil && f.model != "BPE" && f.model != "WordPiece" {
			s.err = fmt.Errorf("unsupported model %q (supported: BPE, WordPiece)", f.model)
		}
	case "max_input_chars_per_word":
		f.model = "WordPiece" // older files state no type
		s.decode(&f.longestWord)
	case "continuing_subword_prefix":
		s.decode(&f.continuing)
	case "vocab":
		s.object(func(token string) {
			s.limit(len(f.vocab), maxTokens, "tokens")
			f.vocab = append(f.vocab, vocabEntry{token, s.tokenID()})
		})
	case "merges":
		s.list('[', ']', func() {
			s.limit(len(f.merges), maxMerges, "merges")
			if !s.take('[') {
				f.merges = append(f.merges, s.string())
				return
			}
			left := s.string()
			s.expect(',')
			f.merges = append(f.merges, left+" "+s.string())
			s.expect(']')
		})
	case "unk_token":
		s.decode(&f.unknown)
	case "byte_fallback":
		s.decode(&f.byteFallback)
	case "ignore_merges":
		s.decode(&f.ignoreMerges)
	case "dropout", "end_of_word_suffix":
		var value any
		if s.decode(&value); s.err == nil && value != nil && value != "" && value != 0.0 {
			s.err = fmt.Errorf("unsupported BPE option %s", key)
		}
	default:
		s.decode(new(json.RawMessage))
	}
}

func (f *jsonFile) describe(spec *Spec, framed bool) error {
	describeModel, describeEnds := f.describeBPE, describeProcessing
	if framed {
		describeEnds = describeFrames
	}
	if f.model == "WordPiece" {
		if !framed {
			return errors.New(`unsupported model "WordPiece" for generating text`)
		}
		describeModel = f.describeWordPiece
	}
	if err := describeModel(spec); err != nil {
		return err
	}
	return describeEnds(spec, f.processing.flatten())
}

func (f *jsonFile) describeBPE(spec *Spec) error {
	if f.continuing != "" {
		return errors.New("unsupported BPE option continuing_subword_prefix")
	}
	spec.Merges = f.merges
	describeStages := describeByteLevel
	if f.byteFallback {
		describeStages = describeSentencePiece
	}
	if err := describeStages(spec, f.normalizer.flatten(), f.preTokenizer.flatten(), f.ignoreMerges); err != nil {
		return err
	}
	if err := f.listTokens(spec); err != nil {
		return err
	}
	if f.byteFallback {
		spec.Scores = scoresFromMerges(spec.Tokens, spec.Merges)
	}
	return nil
}

func (f *jsonFile) listTokens(spec *Spec) error {
	n, listed := 0, len(f.vocab)+len(f.added)
	for _, entry := range f.vocab {
		n = max(n, entry.id+1)
	}
	for _, entry := range f.added {
		if entry.ID < 0 || entry.ID >= maxTokens {
			return fmt.Errorf("added token %.60q has the id %d", entry.Content, entry.ID)
		}
		n = max(n, entry.ID+1)
	}
	if n > 2*listed+1024 {
		return fmt.Errorf("token ids run up to %d, but only %d tokens are listed", n-1, listed)
	}
	spec.Tokens, spec.Types = make([]string, n), slices.Repeat([]int32{TypeUnused}, n)
	for _, entry := range f.vocab {
		if spec.Types[entry.id] != TypeUnused {
			return fmt.Errorf("two tokens have the id %d", entry.id)
		}
		spec.Tokens[entry.id], spec.Types[entry.id] = entry.token, TypeNormal
		if _, isByte := parseByteToken(entry.token); isByte && f.byteFallback {
			spec.Types[entry.id] = TypeByte
		}
	}
	normalises := len(f.normalizer.flatten()) > 0
	for _, entry := range f.added {
		switch {
		case spec.Types[entry.ID] != TypeUnused && spec.Tokens[entry.ID] != entry.Content:
			return fmt.Errorf("added token %.60q has the id %d of %.60q", entry.Content, entry.ID, spec.Tokens[entry.ID])
		case entry.Lstrip || entry.SingleWord:
			return fmt.Errorf("added token %.60q uses lstrip or single_word, which are unsupported", entry.Content)
		case entry.Normalized && normalises:
			return fmt.Errorf("added token %.60q is matched after normalising, which is unsupported", entry.Content)
		}
		spec.Tokens[entry.ID], spec.Types[entry.ID] = entry.Content, TypeUserDefined
		if entry.Special {
			spec.Types[entry.ID] = TypeControl
		}
		if entry.Rstrip {
			spec.StripAfter = append(spec.StripAfter, int32(entry.ID))
		}
	}
	if id := slices.Index(spec.Tokens, f.unknown); f.unknown != "" && f.byteFallback && id >= 0 {
		spec.Types[id] = TypeUnknown
	}
	for id, kind := range spec.Types {
		if kind == TypeUnused {
			// llama.cpp wants every row spelled differently.
			spec.Tokens[id] = fmt.Sprintf("[PAD%d]", id)
		}
	}
	return nil
}

// scoresFromMerges scores each token by the first merge that makes it, for
// readers of a GGUF that ignore a SentencePiece model's merges.
func scoresFromMerges(tokens, merges []string) []float32 {
	first := make(map[string]int, len(tokens))
	for rank, line := range slices.Backward(merges) {
		first[strings.Replace(line, " ", "", 1)] = rank + 1
	}
	scores := make([]float32, len(tokens))
	for id, token := range tokens {
		rank, merged := first[token]
		if !merged {
			rank = len(merges) + 1
		}
		scores[id] = -float32(rank)
	}
	return scores
}

// tokenName is a token in tokenizer_config.json: a string or {"content": …}.
type tokenName string

func (n *tokenName) UnmarshalJSON(data []byte) error {
	if data[0] == '{' {
		return json.Unmarshal(data, &struct{ Content *string }{(*string)(n)})
	}
	return json.Unmarshal(data, (*string)(n))
}

// nameEnds sets BOS and EOS. A BOS that tokenizer.json itself adds stands.
func (s *Spec) nameEnds(config []byte) error {
	var names struct {
		BOS tokenName `json:"bos_token"`
		EOS tokenName `json:"eos_token"`
	}
	if err := json.Unmarshal(config, &names); err != nil {
		return err
	}
	set := func(id *int32, name tokenName) error {
		if name == "" || *id != None {
			return nil
		}
		*id = int32(slices.Index(s.Tokens, string(name)))
		if *id == None {
			return fmt.Errorf("token %.60q is not in the vocabulary", name)
		}
		return nil
	}
	if err := set(&s.BOS, names.BOS); err != nil {
		return err
	}
	return set(&s.EOS, names.EOS)
}
