package model

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/idem-llm/idem/internal/base/textfile"
	"github.com/idem-llm/idem/internal/files/safetensors"
	"github.com/idem-llm/idem/internal/text/tokenizer"
)

var folderSampling = samplingKeys{"temperature", "top_k", "top_p", "min_p", "repetition_penalty"}

// openFolder opens a Hugging Face folder.
func openFolder(dir string) (*checkpoint, error) {
	c := &checkpoint{path: dir}
	r := folderReader{dir: dir, err: new(error)}
	top := r.fields("config.json", r.required("config.json"))
	if describesDrafter(top) {
		return nil, withPath(dir, errDrafter)
	}
	tile := r.readQuantisation(top)
	if err := c.readFolderSettings(r, top); err != nil {
		return nil, err
	}
	source, err := safetensors.Open(dir)
	if err != nil {
		return nil, err
	}
	if c.format, err = newFolderFormat(&c.config, source, tile); err != nil {
		_ = source.Close() // the first error is the one to tell
		return nil, withPath(dir, err)
	}
	c.source = source
	return c, nil
}

// folderReader reads the small files of a folder and keeps the first error.
type folderReader struct {
	dir string
	err *error
	// read, if set, stands in for the folder. It returns nil for a file that is absent.
	read func(name string) ([]byte, error)
}

func (r folderReader) fail(name string, err error) {
	if *r.err == nil && err != nil {
		*r.err = fmt.Errorf("%s: %w", filepath.Join(r.dir, name), err)
	}
}

// optional returns nil for a file that is absent.
func (r folderReader) optional(name string) []byte {
	if r.read != nil {
		data, err := r.read(name)
		r.fail(name, err)
		return data
	}
	path := filepath.Join(r.dir, name)
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) { // a broken link is an error, not an absence
		return nil
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() { // opening a pipe would block
		r.fail(name, errors.New("not a regular file"))
		return nil
	}
	data, err := textfile.ReadFile(path)
	*r.err = cmp.Or(*r.err, err)
	return data
}

func (r folderReader) required(name string) []byte {
	data := r.optional(name)
	if data == nil {
		r.fail(name, errors.New("the file is missing"))
	}
	return data
}

// fields parses a JSON object, whose nested keys are then joined by dots. Nil data has no keys.
func (r folderReader) fields(name string, data []byte) fields {
	var root any
	if data != nil {
		err := json.Unmarshal(data, &root)
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			err = fmt.Errorf("%w, in line %d", err, 1+bytes.Count(data[:max(syntax.Offset-1, 0)], []byte("\n")))
		}
		r.fail(name, err)
		if _, ok := root.(map[string]any); !ok {
			r.fail(name, errors.New("not a JSON object"))
		}
	}
	return fields{file: filepath.Join(r.dir, name), err: r.err, find: func(key string) any {
		value := root
		for part := range strings.SplitSeq(key, ".") {
			object, _ := value.(map[string]any)
			value = object[part]
		}
		return value
	}}
}

func (r folderReader) optionalFields(name string) fields { return r.fields(name, r.optional(name)) }

func (c *checkpoint) readFolderSettings(r folderReader, top fields) error {
	c.config = folderConfig(top)
	if *r.err != nil {
		return *r.err
	}
	generation := r.optionalFields("generation_config.json")
	c.sampling = folderSampling.read(generation, c.config.family.sampling)
	if !generation.or(true).flag("do_sample") {
		c.sampling.Temperature = 0
	}
	for _, f := range []fields{generation, top, top.under("text_config")} {
		c.stops = append(c.stops, f.tokens("eos_token_id", c.config.decoder.Vocab)...)
	}
	vocabulary, settings := r.required("tokenizer.json"), r.optional("tokenizer_config.json")
	c.template = r.chatTemplate(r.fields("tokenizer_config.json", settings))
	if *r.err != nil {
		return *r.err
	}
	var err error
	if c.spec, err = tokenizer.ParseJSON(vocabulary, settings); err != nil {
		return fmt.Errorf("%s: %w", cmp.Or(r.dir, "tokenizer.json"), err)
	}
	return nil
}

// chatTemplate looks in each place that a template may be, in transformers' order.
func (r folderReader) chatTemplate(f fields) string {
	const key = "chat_template"
	if text := r.optional(key + ".jinja"); text != nil {
		return string(text)
	}
	if !f.has(key) {
		f = r.optionalFields(key + ".json")
	}
	named, ok := f.find(key).([]any)
	if !ok {
		return f.or("").text(key)
	}
	for _, entry := range named {
		entry, _ := entry.(map[string]any)
		if text, ok := entry["template"].(string); ok && entry["name"] == "default" {
			return text
		}
	}
	f.fail(key, "lists no template named default")
	return ""
}
