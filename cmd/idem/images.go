package main

import (
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/base/picture"
)

// readImages reads the files of --image, and finds most faults before the model is loaded.
func (f *runFlags) readImages() error {
	for _, path := range f.imageFiles {
		file, err := readImage(path)
		if err != nil {
			return fmt.Errorf("--image: %w", err)
		}
		f.images = append(f.images, idem.Image(file))
	}
	return nil
}

func readImage(path string) ([]byte, error) {
	opened, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	file, err := io.ReadAll(io.LimitReader(opened, picture.MaxBytes+1))
	if err != nil {
		return nil, err
	}
	if _, err := picture.ReadHeader(file); err != nil {
		return nil, fmt.Errorf("%s %w", path, err)
	}
	return file, nil
}

// question returns the user's next message. The first of a conversation starts with the images.
func (f *runFlags) question(c *idem.Conversation, text string) idem.Message {
	content := idem.Text(text)
	if !slices.ContainsFunc(c.Messages, func(m idem.Message) bool { return m.Role == idem.User }) {
		content = slices.Concat(f.images, content)
	}
	return idem.Message{Role: idem.User, Content: content}
}
