package chat

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/idem-llm/idem/internal/base/jsonv"
	"github.com/idem-llm/idem/internal/text/jinja"
	"github.com/idem-llm/idem/internal/text/tokenizer"
)

// MediaImage is the Media of an image.
const MediaImage = "image"

// Image is what a prompt needs to know of one.
type Image struct {
	// Prompt takes the place of the pad that the template prints for an image. It has a pad for each row
	// that the tower gives.
	Prompt string
	// Fault, if set, says why the image cannot be used, in words that complete "the image".
	Fault string
}

// PlacedImage is an image in a Turn's tokens.
type PlacedImage struct {
	*Image
	Start, End int // from a marker before its first pad, to after its last
}

// ReadImages makes the codec ready for parts that have an Image, or says why its template cannot show one.
// It is called before any Prepare. pad is the text of the token that stands for an image's rows.
func (c *Codec) ReadImages(pad string) error {
	for _, t := range c.template.variants() {
		shown := message{role: User, text: imageMark(0) + probeQuestion.text}
		if t.unusable == nil && strings.Count(t.probe(nil, true, shown), pad) != 1 {
			return fmt.Errorf("the chat template does not write %s for an image", pad)
		}
	}
	for _, t := range c.template.variants() {
		t.format.imagePad = pad
	}
	return nil
}

// An image stands in a message's text as a mark and its number in Prompt.images, until the template gets
// that text as a list of parts.
const imageDigits = 6

var imageMarkStart = mark(markImage, "")

func imageMark(number int) string { return fmt.Sprintf("%s%0*d", imageMarkStart, imageDigits, number) }

// cutImage returns the text before its first image, that image's number or -1, and the rest.
func cutImage(text string) (before string, number int, after string) {
	before, after, found := strings.Cut(text, imageMarkStart)
	if !found {
		return text, -1, ""
	}
	number, _ = strconv.Atoi(after[:imageDigits])
	return before, number, after[imageDigits:]
}

// splitAtImages returns a message's images, and the texts around them.
func splitAtImages(text string) (texts []string, images []int) {
	for {
		before, number, after := cutImage(text)
		texts, text = append(texts, before), after
		if number < 0 {
			return texts, images
		}
		images = append(images, number)
	}
}

// contentJSON is a string, or a list of parts where there are images or the template takes nothing else.
func contentJSON(text string, list bool) jsonv.Value {
	if !list && !strings.Contains(text, imageMarkStart) {
		return jsonv.NewString(text)
	}
	texts, images := splitAtImages(text)
	var parts []jsonv.Value
	for i, text := range texts {
		if i > 0 {
			parts = append(parts, jsonv.NewObject(stringMember("type", MediaImage)))
		}
		if text != "" || len(images) == 0 {
			parts = append(parts, jsonv.NewObject(stringMember("type", "text"), stringMember("text", text)))
		}
	}
	return jsonv.NewArray(parts...)
}

// padsIn returns the offsets of the pads that the template wrote, and of those that the request spells.
func padsIn(text, pad string, data []tokenizer.Range) (written, spelled []int) {
	for at := 0; ; at += len(pad) {
		i := strings.Index(text[at:], pad)
		if i < 0 {
			return written, spelled
		}
		at += i
		for len(data) > 0 && data[0].End <= at {
			data = data[1:]
		}
		if len(data) > 0 && data[0].Start < at+len(pad) {
			spelled = append(spelled, at)
		} else {
			written = append(written, at)
		}
	}
}

// shownImages lists the images of messages in order.
func shownImages(messages []message) (numbers []int) {
	for _, m := range messages {
		_, images := splitAtImages(m.text)
		numbers = append(numbers, images...)
	}
	return numbers
}

// checkImages fails unless the template wrote a pad for each image.
func (t *Template) checkImages(messages []message, out jinja.Output) error {
	images := len(shownImages(messages))
	if images == 0 {
		return nil
	}
	data := make([]tokenizer.Range, len(out.Data))
	for i, span := range out.Data {
		data[i] = tokenizer.Range(span)
	}
	if written, _ := padsIn(out.Text, t.format.imagePad, data); len(written) != images {
		return omitted([]shape{resultsAsUser}, "an image")
	}
	return nil
}

// expandImages replaces the template's pads by the prompts of the images, which it puts in their order.
func (p *Prompt) expandImages(messages []message) error {
	if len(p.images) == 0 {
		return nil
	}
	pad, numbers := p.format.imagePad, shownImages(messages)
	written, spelled := padsIn(p.Text, pad, p.Plain)
	if len(written) != len(numbers) {
		return refuse("messages", "chat template: it writes %d images of %d", len(written), len(numbers))
	}
	for _, at := range spelled { // in case the pad is no control token
		p.breaks = append(p.breaks, at+len(pad)-1)
	}
	slices.Sort(p.breaks)

	var text strings.Builder
	ordered, growth, copied := make([]*Image, len(numbers)), make([]int, len(numbers)+1), 0
	for i, at := range written {
		ordered[i] = p.images[numbers[i]]
		text.WriteString(p.Text[copied:at])
		text.WriteString(ordered[i].Prompt)
		copied, growth[i+1] = at+len(pad), growth[i]+len(ordered[i].Prompt)-len(pad)
	}
	text.WriteString(p.Text[copied:])
	p.Text, p.images = text.String(), ordered

	moved := func(offset int) int {
		before, _ := slices.BinarySearch(written, offset)
		return offset + growth[before]
	}
	for i, r := range p.Plain {
		p.Plain[i] = tokenizer.Range{Start: moved(r.Start), End: moved(r.End)}
	}
	for i, at := range p.breaks {
		p.breaks[i] = moved(at)
	}
	return nil
}

// placeImages finds each image by its pads, and marks the end of the last as a place to ask another question.
func (c *Codec) placeImages(turn *Turn) error {
	if len(turn.images) == 0 {
		return nil
	}
	padText := turn.format.imagePad
	pad, _ := c.tokenizer.Lookup(padText)
	end := 0
	for _, image := range turn.images {
		markers, _, _ := strings.Cut(image.Prompt, padText)
		first, pads := end+slices.Index(turn.Tokens[end:], pad), strings.Count(image.Prompt, padText)
		start := first - max(len(c.tokenizer.Encode(markers, tokenizer.Options{Special: true})), 1)
		if start < end {
			return refuse("messages", "chat template: it writes no marker before an image")
		}
		for end = first; pads > 0; end++ {
			if turn.Tokens[end] == pad {
				pads--
			}
		}
		turn.Images = append(turn.Images, PlacedImage{image, start, end})
	}
	at, _ := slices.BinarySearchFunc(turn.Hints, end, func(h Hint, position int) int { return h.Position - position })
	turn.Hints = slices.Insert(turn.Hints, at, Hint{Position: end, Strong: true})
	return nil
}

func (p Part) isShown(role Role) bool {
	return p.Image != nil && p.Image.Fault == "" && (role == User || role == ToolResult)
}

func (f *format) reads() string {
	if f.imagePad == "" {
		return "text"
	}
	return "text and images"
}
