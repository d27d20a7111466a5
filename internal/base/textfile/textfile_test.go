package textfile

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

func TestEveryWayToSaveGivesTheSameText(t *testing.T) {
	const clean = "{é 😀\n\nend\n"
	for name, form := range map[string]encoding.Encoding{
		"UTF-8":             unicode.UTF8,
		"UTF-8 with a mark": unicode.UTF8BOM,
		"UTF-16LE":          unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE":          unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		for _, ending := range []string{"\n", "\r\n", "\r"} {
			saved, err := form.NewEncoder().String(strings.ReplaceAll(clean, "\n", ending))
			if err != nil {
				t.Fatal(err)
			}
			if text, err := Read(strings.NewReader(saved)); err != nil || string(text) != clean {
				t.Errorf("%s with %q: got %q, %v", name, ending, text, err)
			}
		}
	}
}

func TestNoEncodingIsGuessed(t *testing.T) {
	for name, form := range map[string]encoding.Encoding{
		"UTF-16LE with no mark": unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM),
		"UTF-16BE with no mark": unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
		"UTF-32LE":              utf32.UTF32(utf32.LittleEndian, utf32.UseBOM),
		"UTF-32BE":              utf32.UTF32(utf32.BigEndian, utf32.UseBOM),
	} {
		for _, clean := range []string{"hello", "Привет, мир", "你好\n"} {
			saved, err := form.NewEncoder().String(clean)
			if err != nil {
				t.Fatal(err)
			}
			if text, err := Decode([]byte(saved)); err == nil || !strings.Contains(err.Error(), "save it as UTF-8") {
				t.Errorf("%s in %s: got %q, %v", clean, name, text, err)
			}
		}
	}
}

func TestTextThatIsKept(t *testing.T) {
	for saved, want := range map[string]string{"10%\r99%\n": "10%\r99%\n", "<html>": "<html>", "\ufffd": "\ufffd", "": ""} {
		if text, err := Decode([]byte(saved)); err != nil || string(text) != want {
			t.Errorf("%q: got %q, %v", saved, text, err)
		}
	}
}

func TestRefusalsNameTheFileAndTheCause(t *testing.T) {
	path := filepath.Join(t.TempDir(), "my config.json")
	if _, err := ReadFile(path); !errors.Is(err, fs.ErrNotExist) || strings.Count(err.Error(), path) != 1 {
		t.Errorf("a missing file: %v", err)
	}
	for content, cause := range map[string]string{
		"": "the file is empty",
		"version https://git-lfs.github.com/spec/v1\r\n": "Git LFS pointer",
		"\ufeff\n<!DOCTYPE html>":                        "HTML page",
		"one\ncaf\xe9 au lait":                           "line 2 is not UTF-8 text (it has the byte 0xe9)",
		"one\ntwo\n\x00":                                 "line 3 is not UTF-8 text (it has the byte 0x00)",
		"cut \xe2\x82":                                   "save it as UTF-8",
	} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := ReadFile(path); err == nil || !strings.HasPrefix(err.Error(), path+": ") || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got %v", content, err)
		}
	}
}

func TestAFilePastTheLimitIsRefused(t *testing.T) {
	if testing.Short() {
		t.Skip("it reads 256 MiB")
	}
	path := filepath.Join(t.TempDir(), "long.txt")
	if err := errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, 256<<20+1)); err != nil {
		t.Fatal(err)
	}
	if _, err := ReadFile(path); err == nil || err.Error() != path+": the text is longer than the limit of 256 MiB" {
		t.Errorf("got %v", err)
	}
}

func FuzzDecode(f *testing.F) {
	for _, seed := range []string{"a\r\nb", "\xff\xfea\x00\x00\xd8", "\x00a\x00b\x00", "\x00\x00\xfe\xff\x00\x11\x00\x00", "\xe2\x82"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if text, err := Decode(data); err == nil && (!utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 || bytes.HasPrefix(text, []byte("\ufeff"))) {
			t.Errorf("got %q", text)
		}
	})
}
