package main

import (
	"io"
	"os"
	"strings"
	"unicode"

	"golang.org/x/term"

	"github.com/idem-llm/idem/internal/base/textfile"
)

func readText(r io.Reader) (string, error) {
	text, err := textfile.Read(r)
	return string(text), err
}

// readTemplate drops blank lines before a first tag and after a last one. Jinja would put them into every
// prompt, and there nobody means that.
func readTemplate(path string) (string, error) {
	text, err := textfile.ReadFile(path)
	template := string(text)
	if rest := strings.TrimLeftFunc(template, unicode.IsSpace); strings.HasPrefix(rest, "{%") || strings.HasPrefix(rest, "{{") {
		template = rest
	}
	if rest := strings.TrimRightFunc(template, unicode.IsSpace); strings.HasSuffix(rest, "%}") {
		template = rest
	}
	return template, err
}

// terminal returns the descriptor of a reader or writer that is a terminal.
func terminal(stream any) (fd int, ok bool) {
	file, ok := stream.(*os.File)
	if !ok {
		return 0, false
	}
	return int(file.Fd()), term.IsTerminal(int(file.Fd()))
}
