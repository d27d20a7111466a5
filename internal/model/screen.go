package model

import (
	"fmt"

	"github.com/idem-llm/idem/internal/files/gguf"
	"github.com/idem-llm/idem/internal/files/safetensors"
	"github.com/idem-llm/idem/internal/model/checkpoint"
	"github.com/idem-llm/idem/internal/model/drafter"
	"github.com/idem-llm/idem/internal/model/family"
)

// Screen refuses a family that is not supported by the first bytes of a repository's file, which spares the
// download of its weights. Whatever it cannot judge is left to Open.
func Screen(file string, start []byte) error {
	if architecture, ok := gguf.Peek(start, checkpoint.Architecture).(string); ok && architecture != drafter.DFlashArchitecture &&
		architecture != family.TowerArchitecture {
		if _, err := family.ByArchitecture(architecture); err != nil {
			return fmt.Errorf("%s %w", checkpoint.Architecture, err)
		}
	}
	if file != "config.json" || safetensors.IsDrafter(start) {
		return nil
	}
	if name, ok := checkpoint.FromConfig(start).Top.Key("model_type").Value().(string); ok && name != family.BERT.ModelType {
		if _, err := family.ByModelType(name); err != nil {
			return fmt.Errorf("model_type %w; %s embeds and reranks", err, family.BERT.ModelType)
		}
	}
	return nil
}
