package main

import (
	"os"
	"slices"
	"strings"
	"testing"
)

// Scripts depend on what testdata/commands.txt lists: a command and its flags on each line.
func TestReleasedCommandsAndFlagsStay(t *testing.T) {
	list, err := os.ReadFile("testdata/commands.txt")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(list)) {
		path, _, _ := strings.Cut(strings.TrimSpace(line), " -")
		words := strings.Fields(path)
		cmd, _, err := newRoot().Find(words[1:])
		if err != nil || cmd.CommandPath() != path {
			t.Errorf("%s is gone", path)
			continue
		}
		for _, name := range slices.Delete(strings.Fields(line), 0, len(words)) {
			flag := cmd.LocalFlags().Lookup(strings.TrimPrefix(name, "--"))
			if len(name) == 2 {
				flag = cmd.LocalFlags().ShorthandLookup(name[1:])
			}
			if flag == nil {
				t.Errorf("%s has lost %s", path, name)
			}
		}
	}
}
