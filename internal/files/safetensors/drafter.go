package safetensors

import (
	"encoding/json"
	"fmt"
	"regexp"

	"github.com/idem-llm/idem/internal/base/textfile"
)

var drafterClass = regexp.MustCompile(`DFlash|DSpark|DSpine`)

// IsDrafter reports whether a folder's config.json is that of DFlash or one of its relatives, which are
// no models by themselves and have no tokenizer. Their model_type says nothing about them.
func IsDrafter(config []byte) bool {
	var keys map[string]any
	text, err := textfile.Decode(config)
	if err != nil || json.Unmarshal(text, &keys) != nil {
		return false
	}
	return keys["speculators_model_type"] != nil || keys["dflash_config"] != nil || drafterClass.MatchString(fmt.Sprint(keys["architectures"]))
}
