package checkpoint

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/idem-llm/idem/internal/text/tokenizer"
)

// PipelineName is the file in which sentence-transformers lists the stages that make a text's vector.
const PipelineName = "modules.json"

// Stage is one of a pipeline.
type Stage struct {
	Type string // its Python class; one of sentence-transformers' own has no package
	Path string // the folder of its files, within the model's
}

// HasPipeline reports whether the checkpoint is a folder that sentence-transformers saved.
func (c *Checkpoint) HasPipeline() bool {
	_, err := os.Lstat(filepath.Join(c.folder.dir, PipelineName))
	return c.InFolder() && err == nil
}

// Pipeline returns the stages of a folder that must have them. Err tells of a failure.
func (c *Checkpoint) Pipeline() (stages []Stage) {
	if data := c.folder.required(PipelineName); data != nil {
		c.folder.fail(PipelineName, json.Unmarshal(data, &stages))
	}
	for i, s := range stages {
		if s.Path != "" && !filepath.IsLocal(s.Path) {
			c.FailIn(PipelineName, fmt.Errorf("the path %.60q leaves the model's folder", s.Path))
			return nil
		}
		if strings.HasPrefix(s.Type, "sentence_transformers.") {
			stages[i].Type = s.Type[strings.LastIndexByte(s.Type, '.')+1:]
		}
	}
	return stages
}

// Settings reads one of a folder's JSON files. One that is absent has no keys.
func (c *Checkpoint) Settings(name string) Setting { return c.folder.settings(name) }

// RequiredSettings is Settings for a file that must be there.
func (c *Checkpoint) RequiredSettings(name string) Setting {
	return c.folder.parse(name, c.folder.required(name))
}

// FailIn records an error in one of a folder's files.
func (c *Checkpoint) FailIn(name string, err error) { c.folder.fail(name, err) }

// ReadFramedText is ReadText for a folder of an embedder or a reranker, which writes no text.
func (c *Checkpoint) ReadFramedText(vocab int) (*Text, error) {
	t := &Text{vocab: vocab}
	data := c.folder.required("tokenizer.json")
	if err := c.Err(); err != nil {
		return nil, err
	}
	var err error
	t.spec, err = tokenizer.ParseFramedJSON(data, nil)
	if err != nil {
		return nil, err
	}
	if n := len(t.spec.Tokens); n > vocab {
		return nil, fmt.Errorf("the tokenizer has %d tokens, but the model's vocabulary only %d", n, vocab)
	}
	c.checkCasing(t.spec.Words)
	t.Tokenizer, err = tokenizer.New(t.spec)
	return t, errors.Join(err, c.Err())
}

// checkCasing refuses settings with which Python would override tokenizer.json's normaliser.
func (c *Checkpoint) checkCasing(words *tokenizer.WordRules) {
	agree := func(key Setting, with bool) {
		if key.Or(with).Flag() != with {
			key.Fail("contradicts the normalizer in tokenizer.json")
		}
	}
	if key := c.Settings("sentence_bert_config.json").Key("do_lower_case"); key.Or(false).Flag() {
		agree(key, words != nil && words.Lowercase)
	}
	if words != nil {
		config := c.Settings("tokenizer_config.json")
		agree(config.Key("do_lower_case"), words.Lowercase)
		agree(config.Key("strip_accents"), words.StripAccents)
		agree(config.Key("tokenize_chinese_chars"), words.Ideographs)
	}
}
