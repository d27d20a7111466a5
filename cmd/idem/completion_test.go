package main

import (
	"strings"
	"testing"
)

func TestVersionAndCompletion(t *testing.T) {
	for want, args := range map[string][]string{
		", numerics ":  {"--version"},
		"__start_idem": {"completion", "bash"},
		"#compdef":     {"completion", "zsh"},
		"serve\t":      {"__complete", "se"},
		"q8_0\n":       {"__complete", "convert", "--quantize", ""},
		"purego\n":     {"__complete", "serve", "--isa", ""},
		"codex\n":      {"__complete", "launch", ""},
	} {
		if o := succeed(t, "", args...); !strings.Contains(o.stdout, want) {
			t.Errorf("idem %q printed %.200q, without %q", args, o.stdout, want)
		}
	}
}
