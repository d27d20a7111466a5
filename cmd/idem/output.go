package main

import (
	"fmt"
	"io"
	"os"

	"github.com/idem-llm/idem/internal/model"
)

// createOutput empties or creates a file to write in place, as a pipe or a device must be written. It refuses
// the files in use, and any other weights, which another process may be using.
func createOutput(path string, inUse []string) (*os.File, error) {
	if err := model.CheckOutput(path, inUse); err != nil {
		return nil, err
	}
	if holdsWeights(path) {
		return nil, fmt.Errorf("%s holds a model's weights, which would be lost; name another file", path)
	}
	return os.Create(path)
}

func holdsWeights(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	var start [9]byte
	_, err = io.ReadFull(file, start[:])
	// A safetensors file starts with its header's length in 64 bits, and the header is a JSON object.
	return err == nil && (string(start[:4]) == "GGUF" || string(start[4:]) == "\x00\x00\x00\x00{")
}
