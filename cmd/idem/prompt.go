package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/idem-llm/idem/internal/base/textfile"
)

// inputPatience is how long the input may take before the user is told what idem waits for.
const inputPatience = time.Second

// prompt is what the command line asks for: token ids, a text, or with neither a chat.
type prompt struct {
	tokens []int32
	text   string
}

func (f *runFlags) readPrompt(cmd *cobra.Command, args []string) (p prompt, err error) {
	byIDs := cmd.Flags().Changed("token-ids")
	_, typed := terminal(cmd.InOrStdin())
	switch {
	case f.settings.MaxTokens < 1 && cmd.Flags().Changed("max-tokens"):
		return p, atLeast("max-tokens", f.settings.MaxTokens, 1)
	case f.system != "" && (f.raw || byIDs):
		return p, usageError(cmd, errors.New("--system needs the chat template, which --raw and --token-ids leave out"))
	case len(f.imageFiles) > 0 && (f.raw || byIDs):
		return p, usageError(cmd, errors.New("--image needs the chat template, which --raw and --token-ids leave out"))
	case byIDs && len(args) > 0:
		return p, usageError(cmd, errors.New("give a PROMPT or --token-ids, not both"))
	case byIDs:
		p.tokens, err = parseTokenIDs(f.tokenIDs)
		return p, err
	case len(args) > 0:
		p.text = args[0]
	case typed && !f.raw:
		return p, nil
	}
	if len(args) == 0 || !isDevice(cmd.InOrStdin()) {
		input, err := readInput(cmd)
		if err != nil {
			return p, fmt.Errorf("reading standard input: %w", err)
		}
		if !f.raw {
			input = strings.Trim(input, "\n") // so that echo and an argument ask the same
		}
		if p.text != "" && input != "" {
			p.text += "\n\n"
		}
		p.text += input
	}
	if p.text == "" {
		return p, usageError(cmd, errors.New("the prompt is empty; give one as an argument or pipe one in"))
	}
	return p, nil
}

// isDevice reports whether a stream is a terminal or the like, and so neither a pipe nor a file.
func isDevice(stream io.Reader) bool {
	file, ok := stream.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err != nil || info.Mode()&fs.ModeCharDevice != 0
}

// readInput reads standard input to its end. A pipe that a parent left open has none, so it says that it waits.
func readInput(cmd *cobra.Command) (string, error) {
	var text []byte
	read := make(chan error, 1)
	go func() {
		var err error
		text, err = textfile.Read(cmd.InOrStdin())
		read <- err
	}()
	slow := time.After(inputPatience)
	for {
		select {
		case err := <-read:
			return string(text), err
		case <-slow:
			fmt.Fprintf(cmd.ErrOrStderr(), "idem: still waiting for standard input to end; if you mean to give none, add <%s\n", os.DevNull)
		case <-cmd.Context().Done():
			return "", cmd.Context().Err()
		}
	}
}

func parseTokenIDs(list string) ([]int32, error) {
	var tokens []int32
	for field := range strings.SplitSeq(list, ",") {
		id, err := strconv.ParseUint(strings.TrimSpace(field), 10, 31)
		if err != nil {
			return nil, fmt.Errorf("--token-ids: %q is not a token id; write a list such as 1,2,3", field)
		}
		tokens = append(tokens, int32(id))
	}
	return tokens, nil
}
