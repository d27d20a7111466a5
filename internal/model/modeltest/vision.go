package modeltest

import (
	"encoding/json"
	"os"
	"testing"
)

// The fixtures with vision towers, which have patches of 4 pixels and templates that take lists of parts. The
// first two are a GGUF too, with an mmproj file beside it.
const (
	Qwen35Vision    Fixture = "vision/qwen35"   // with an MTP head; areas from 256 to 16,384 pixels
	Idefics3        Fixture = "vision/idefics3" // up to 2×2 tiles of 24 pixels; stops at <end_of_utterance> too
	Qwen35MoEVision Fixture = "vision/qwen35-moe"
	FlashNextVision Fixture = "vision/flash-next"
)

// Image is one of those in a fixture's Reference. Channel c of its pixel (x, y) is (xy + 7x + 13y + 85c) mod 256.
type Image struct {
	Width, Height int
	Tiles         [][]byte // rows of RGB, as transformers resized and cut them
}

// Images returns the text of a vision fixture's Reference, with one pad for each image, and the images.
func (f Fixture) Images(t testing.TB) (text string, images []Image) {
	t.Helper()
	data, err := os.ReadFile(f.Folder() + ".images")
	check(t, err)
	var content struct {
		Text   string
		Images []Image
	}
	check(t, json.Unmarshal(data, &content))
	return content.Text, content.Images
}
