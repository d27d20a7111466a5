package main

import (
	"github.com/spf13/pflag"

	"github.com/idem-llm/idem"
)

// registerDefaults adds the flags that replace a model's own settings.
func registerDefaults(flags *pflag.FlagSet, d *idem.Defaults) {
	const own = " (default: the model's)"
	flags.Var(optional[float64]{&d.Temperature}, "temperature", "0 always takes the likeliest token"+own)
	flags.Var(optional[int]{&d.TopK}, "top-k", "draw from this many likeliest tokens; 0 is all"+own)
	flags.Var(optional[float64]{&d.TopP}, "top-p", "draw from the likeliest tokens that add up to this"+own)
	flags.Var(optional[float64]{&d.MinP}, "min-p", "drop tokens below this share of the likeliest"+own)
	flags.Var(optional[float64]{&d.RepetitionPenalty}, "repetition-penalty", "divides the logits of tokens in the context; 1 is off"+own)
	flags.Var(optional[float64]{&d.PresencePenalty}, "presence-penalty", "lowers the logits of tokens in the answer"+own)
	flags.Var(optional[float64]{&d.FrequencyPenalty}, "frequency-penalty", "lowers them again each time that they occur"+own)
	flags.BoolVar(&d.NoThink, "no-think", false, "turn the model's reasoning off")
}

// llamaCppNames lets a flag be spelled as llama.cpp has it.
func llamaCppNames(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	switch name {
	case "repeat-penalty":
		return "repetition-penalty"
	case "temp":
		return "temperature"
	}
	return pflag.NormalizedName(name)
}
