// Package textfile reads text as editors and shells save it, and recognises what a failed download
// leaves in place of a file.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxBytes is far more than any context or config holds, and stops a wrong file from filling the memory.
const MaxBytes = 256 << 20

// ReadFile returns the clean text of a config, template or trace, and refuses what Diagnose
// recognises. Its errors start with the path, and wrap those of the file system.
func ReadFile(path string) ([]byte, error) {
	text, err := readFile(path)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := Read(file)
	if err != nil {
		return nil, err
	}
	return text, Diagnose(text)
}

// Read is Decode for at most MaxBytes from a reader. It takes a web page too, which may be a prompt.
func Read(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > MaxBytes {
		return nil, fmt.Errorf("the text is longer than the limit of %d MiB", MaxBytes>>20)
	}
	return Decode(data)
}

// Decode turns UTF-8, or UTF-16 with a byte order mark, into UTF-8 with line feeds and without the mark. It
// refuses anything else, since encodings cannot be told apart.
func Decode(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	text = bytes.TrimLeft(text, "\ufeff") // PowerShell adds a mark to text that has one
	if at := bytes.IndexByte(text, 0); at >= 0 {
		return nil, notText(text, at)
	}
	if !utf8.Valid(text) {
		return nil, notText(text, validLength(text))
	}
	switch {
	case bytes.IndexByte(text, '\r') < 0:
		return text, nil
	case bytes.IndexByte(text, '\n') < 0:
		return bytes.ReplaceAll(text, []byte("\r"), []byte("\n")), nil
	default:
		return bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), nil
	}
}

func notText(text []byte, at int) error {
	line := 1 + bytes.Count(text[:at], []byte("\n"))
	return fmt.Errorf("line %d is not UTF-8 text (it has the byte %#02x); save it as UTF-8", line, text[at])
}

func validLength(text []byte) (length int) {
	for {
		r, size := utf8.DecodeRune(text[length:])
		if r == utf8.RuneError && size <= 1 {
			return length
		}
		length += size
	}
}

// Diagnose recognises what a failed download leaves in place of a file, be it text or not: nothing, a
// Git LFS pointer or a web page. It returns nil for anything else. The caller adds the file's name.
func Diagnose(content []byte) error {
	start := bytes.ToLower(bytes.TrimLeft(content[:min(len(content), 256)], "\ufeff \t\r\n"))
	switch {
	case len(content) == 0:
		return errors.New("the file is empty; if it is a download, fetch it again")
	case bytes.HasPrefix(start, []byte("version https://git-lfs")):
		return errors.New("this is a Git LFS pointer, not the file itself; run `git lfs pull`")
	case bytes.HasPrefix(start, []byte("<!doctype html")), bytes.HasPrefix(start, []byte("<html")):
		return errors.New("this is an HTML page, not the file itself; download it again from a direct link")
	}
	return nil
}
