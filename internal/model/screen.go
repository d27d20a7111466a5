package model

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/idem-llm/idem/internal/files/gguf"
)

// Screen refuses a family that is not supported by the first bytes of a repository's file, which spares the
// download of its weights. Whatever it cannot judge is left to Open.
func Screen(file string, start []byte) error {
	if architecture, ok := gguf.Peek(start, ggufArchitecture).(string); ok && architecture != dflashFamily.gguf.architecture {
		if _, err := ggufFamily(architecture); err != nil {
			return fmt.Errorf("%s %w", ggufArchitecture, err)
		}
	}
	var config struct {
		Type string `json:"model_type"`
	}
	// A drafter's model_type says nothing about it.
	if file == "config.json" && json.Unmarshal(start, &config) == nil && config.Type != "" && !bytes.Contains(bytes.ToLower(start), []byte("dflash")) {
		if _, err := folderFamily(config.Type); err != nil {
			return fmt.Errorf("model_type %w", err)
		}
	}
	return nil
}
