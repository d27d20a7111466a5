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

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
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

// Decode turns UTF-8, UTF-16 or UTF-32 with any line endings into UTF-8 with line feeds and without a
// byte order mark. It refuses other encodings, which cannot be told apart. Clean text is not copied.
func Decode(data []byte) ([]byte, error) {
	if wide := wideEncoding(data); wide != nil {
		var err error
		if data, err = wide.NewDecoder().Bytes(data); err != nil {
			return nil, err
		}
	}
	text := bytes.TrimLeft(data, "\ufeff")
	if !utf8.Valid(text) {
		valid := validLength(text)
		if utf8.FullRune(text[valid:]) { // or else `head -c` has cut the last character, which is no loss
			line := 1 + bytes.Count(text[:valid], []byte("\n"))
			return nil, fmt.Errorf("line %d is not UTF-8 (it has the byte %#x); save the text as UTF-8", line, text[valid])
		}
		text = text[:valid]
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

// wideEncoding knows UTF-16 and UTF-32 by their mark, or UTF-16 by the zeros in two ASCII characters.
func wideEncoding(data []byte) encoding.Encoding {
	starts := func(mark string) bool { return bytes.HasPrefix(data, []byte(mark)) }
	ascii := func(low int) bool {
		return len(data) >= 4 && data[low] != 0 && data[2+low] != 0 && data[1-low] == 0 && data[3-low] == 0
	}
	switch {
	case starts("\xff\xfe\x00\x00"):
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)
	case starts("\x00\x00\xfe\xff"):
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)
	case starts("\xff\xfe"), ascii(0):
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	case starts("\xfe\xff"), ascii(1):
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	}
	return nil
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
