package idem

import (
	"context"
	"fmt"

	"github.com/idem-llm/idem/internal/assemble/images"
	"github.com/idem-llm/idem/internal/engine"
	"github.com/idem-llm/idem/internal/text/chat"
)

// maxImages bounds those of one conversation.
const maxImages = 1500

// Image returns a part that is a PNG, JPEG, WebP or GIF file.
func Image(file []byte) Part { return Part{Media: chat.MediaImage, Data: string(file)} }

// imageSet is the images of a request.
type imageSet map[*chat.Image]*images.Image

// readImages gives each image of req, which was made from c, its Image. It stops with a *ContextError once their
// tokens alone pass req.MaxTokens, if that is set. Their prompts are charged to held.
func (m *Model) readImages(ctx context.Context, c *Conversation, req *chat.Request, salt string, held *charges) (imageSet, error) {
	set, tokens := imageSet{}, 0
	for i, message := range c.Messages {
		for j, part := range message.Content {
			if part.Media != chat.MediaImage || m.running.Images == nil {
				continue
			}
			target := &req.Messages[i].Content[j]
			if len(set) == maxImages {
				target.Image = &chat.Image{Fault: fmt.Sprintf("is past the limit of %d in one request", maxImages)}
				continue
			}
			image, err := m.running.Images.Read(ctx, part.Data, salt)
			if err != nil {
				return nil, err
			}
			if err := held.add(ctx, int64(len(image.Prompt))); err != nil {
				return nil, err
			}
			target.Image, set[&image.Image] = &image.Image, image
			tokens += image.Tokens()
			if 0 < req.MaxTokens && req.MaxTokens < tokens {
				return nil, &ContextError{Prompt: tokens, Context: m.info.Context, Estimated: true}
			}
		}
	}
	return set, nil
}

// placeImages returns a turn's images as the engine takes them.
func (m *Model) placeImages(turn *chat.Turn, set imageSet, settings *Settings) []engine.Image {
	placed := make([]engine.Image, len(turn.Images))
	for i, at := range turn.Images {
		placed[i] = m.running.Images.Place(set[at.Image], at.Start, at.End, settings.CacheSalt, settings.NoCache)
	}
	return placed
}
