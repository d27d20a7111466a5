package main

import (
	"io"
	"os"

	"golang.org/x/term"

	"github.com/idem-llm/idem/internal/textfile"
)

func readText(r io.Reader) (string, error) {
	text, err := textfile.Read(r)
	return string(text), err
}

func readTextFile(path string) (string, error) {
	text, err := textfile.ReadFile(path)
	return string(text), err
}

// terminal returns the descriptor of a reader or writer that is a terminal.
func terminal(stream any) (fd int, ok bool) {
	file, ok := stream.(*os.File)
	if !ok {
		return 0, false
	}
	return int(file.Fd()), term.IsTerminal(int(file.Fd()))
}
