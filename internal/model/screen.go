package model

import (
	"fmt"

	"github.com/idem-llm/idem/internal/files/gguf"
	"github.com/idem-llm/idem/internal/model/checkpoint"
	"github.com/idem-llm/idem/internal/model/drafter"
	"github.com/idem-llm/idem/internal/model/family"
)

// IsDrafter reports whether the text of a config.json is that of a drafter, which is no model by itself
// and has no tokenizer.
func IsDrafter(config []byte) bool { return drafter.IsDFlash(checkpoint.FromConfig(config).Top) }

// Screen refuses a family that is not supported by the first bytes of a repository's file, which spares the
// download of its weights. Whatever it cannot judge is left to Open.
func Screen(file string, start []byte) error {
	if architecture, ok := gguf.Peek(start, checkpoint.Architecture).(string); ok && !drafter.IsArchitecture(architecture) {
		if _, err := family.ByArchitecture(architecture); err != nil {
			return fmt.Errorf("%s %w", checkpoint.Architecture, err)
		}
	}
	if file != "config.json" || IsDrafter(start) {
		return nil
	}
	if name, ok := checkpoint.FromConfig(start).Top.Key("model_type").Value().(string); ok {
		if _, err := family.ByModelType(name); err != nil {
			return fmt.Errorf("model_type %w", err)
		}
	}
	return nil
}
