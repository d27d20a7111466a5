package checkpoint

import (
	"os"
	"path/filepath"
	"slices"
)

// A folder's settings for images lie in a file of their own or, from transformers 5 on, within the processor's.
const preprocessorName, processorName = "preprocessor_config.json", "processor_config.json"

// HasPreprocessor reports whether a folder has a file that may hold them.
func (c *Checkpoint) HasPreprocessor() bool {
	return slices.ContainsFunc([]string{preprocessorName, processorName}, func(name string) bool {
		_, err := os.Lstat(filepath.Join(c.folder.dir, name))
		return err == nil
	})
}

// Preprocessor reads them.
func (c *Checkpoint) Preprocessor() Setting {
	if nested := c.folder.settings(processorName).Key("image_processor"); nested.Has() {
		return nested
	}
	return c.folder.parse(preprocessorName, c.folder.required(preprocessorName))
}
