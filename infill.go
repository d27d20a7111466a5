package idem

import (
	"context"
	"slices"

	"github.com/idem-llm/idem/internal/engine"
	"github.com/idem-llm/idem/internal/text/chat"
	"github.com/idem-llm/idem/internal/text/infill"
)

// Gap is the place of a cursor in a file. All its texts stay text.
type Gap struct {
	Prefix, Suffix string
	Typed          string // follows Prefix, and is tokenised apart from it
	// Project gives llama-server's layout: Files come first, and the texts are cut to the surroundings of the cursor.
	Project bool
	Files   []File
	// MinIndent ends the answer at the first line after its first that starts with fewer spaces and tabs.
	MinIndent int
}

// File is a piece of another file of the project.
type File struct{ Name, Text string }

// Infill writes what belongs in a gap, with the model's fill-in-the-middle tokens. In other respects it is like Generate.
func (m *Model) Infill(ctx context.Context, gap *Gap, settings Settings) (*Stream, error) {
	if err := m.info.require(TaskGenerate); err != nil {
		return nil, err
	}
	markers := infill.Find(m.running.Tokenizer)
	if markers == nil {
		return nil, refuse("suffix", "%s has no tokens for filling in the middle", m.info.Name)
	}
	request := &infill.Request{
		Prefix: gap.Prefix, Typed: gap.Typed, Suffix: gap.Suffix, Project: gap.Project, Context: m.info.Context, Answer: settings.MaxTokens,
	}
	size := len(gap.Prefix) + len(gap.Typed) + len(gap.Suffix)
	for _, f := range gap.Files {
		request.Files, size = append(request.Files, infill.File(f)), size+len(f.Name)+len(f.Text)
	}
	prompt, err := prepare(ctx, int64(size)*renderingBytes, false, func() (infill.Prompt, error) { return markers.Layout(request), nil })
	if err != nil {
		return nil, err
	}
	if !settings.IgnoreEOS {
		settings.StopTokens = slices.Concat(settings.StopTokens, markers.Ends)
	}
	stream, err := m.generate(ctx, prompt.Tokens, &settings, func(j *job) {
		j.hints = convertAll(prompt.Stable, func(position int) engine.Hint { return engine.Hint{Position: position, Strong: true} })
		if gap.MinIndent > 0 {
			j.newParser = func() parser { return &indented{least: gap.MinIndent} }
			j.newStop = func() func(int32) bool {
				lines := &indented{least: gap.MinIndent}
				return func(token int32) bool {
					if !j.hidden(token) {
						lines.Write(string(m.running.Tokenizer.Bytes(token)))
					}
					return lines.over
				}
			}
		}
	})
	if err == nil {
		stream.Cut = prompt.Cut
	}
	return stream, err
}

// indented passes text on until a line is indented too little.
type indented struct {
	plainText
	least   int
	lacking int // of the current line's indent
	over    bool
}

func (p *indented) Write(text string) []chat.Event {
	end := 0
	for ; end < len(text) && !p.over; end++ {
		switch b := text[end]; {
		case p.lacking > 0 && b != ' ' && b != '\t':
			p.over = true
			return p.plainText.Write(text[:end])
		case p.lacking > 0:
			p.lacking--
		case b == '\n':
			p.lacking = p.least
		}
	}
	return p.plainText.Write(text[:end])
}
