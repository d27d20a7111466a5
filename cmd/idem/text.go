package main

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxTextBytes is far more than any context holds, and stops a wrong file from filling the memory.
const maxTextBytes = 64 << 20

// readText reads text as editors and shells save it: UTF-8 or, by its byte order mark, UTF-16, with
// any line endings.
func readText(r io.Reader) (string, error) {
	decoded := transform.NewReader(r, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
	data, err := io.ReadAll(io.LimitReader(decoded, maxTextBytes+1))
	if err != nil {
		return "", err
	}
	if len(data) > maxTextBytes {
		return "", fmt.Errorf("the text is longer than the limit of %d MiB", maxTextBytes>>20)
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n"), nil
}

func readTextFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return readText(file)
}

// terminal returns the descriptor of a reader or writer that is a terminal.
func terminal(stream any) (fd int, ok bool) {
	file, ok := stream.(*os.File)
	if !ok {
		return 0, false
	}
	return int(file.Fd()), term.IsTerminal(int(file.Fd()))
}
