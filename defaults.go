package idem

import "github.com/idem-llm/idem/internal/text/sample"

// Defaults replace a model's own settings, for requests that leave them out. A nil field keeps the model's.
type Defaults struct {
	Temperature       *float64
	TopK              *int
	TopP              *float64
	MinP              *float64
	RepetitionPenalty *float64
	PresencePenalty   *float64
	FrequencyPenalty  *float64

	NoThink bool // turns reasoning off in a conversation that says nothing about it
}

func (d *Defaults) over(own Sampling) sample.Settings {
	s := Settings{
		Temperature: d.Temperature, TopK: d.TopK, TopP: d.TopP, MinP: d.MinP,
		RepetitionPenalty: d.RepetitionPenalty, PresencePenalty: d.PresencePenalty, FrequencyPenalty: d.FrequencyPenalty,
	}
	return s.sampling(own)
}

// Check refuses values that are out of range, as Load would.
func (d *Defaults) Check() error {
	s := d.over(Sampling{})
	return s.Validate(0)
}

// thinking returns what a conversation asks for, or else the default.
func (d *Defaults) thinking(c *Conversation) ThinkingMode {
	if d.NoThink && c.Thinking == (Thinking{}) && c.TemplateArgs.value.Get("enable_thinking").IsZero() {
		return ThinkingOff
	}
	return c.Thinking.Mode
}
