package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/idem-llm/idem"
)

const (
	chatHelp = "Ctrl-C stops an answer, /clear starts afresh, Ctrl-D quits. End a line with \\ to go on in the next."
	ctrlC    = 3
)

// chat holds a conversation on the terminal.
func (f *runFlags) chat(cmd *cobra.Command, model *idem.Model) error {
	fd, _ := terminal(cmd.InOrStdin())
	before, err := term.MakeRaw(fd)
	if err != nil {
		return err
	}
	defer func() { _ = term.Restore(fd, before) }() // a terminal that has gone needs no restoring

	keys := newKeyboard(cmd.Context(), cmd.InOrStdin())
	screen := term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{keys, cmd.OutOrStdout()}, "")
	screen.SetBracketedPasteMode(true)
	defer screen.SetBracketedPasteMode(false)
	fmt.Fprintf(faint{screen}, "%s. %s\n", model.Info().Name, chatHelp)

	conversation := f.newConversation()
	for {
		if width, height, err := term.GetSize(fd); err == nil && width > 0 {
			_ = screen.SetSize(width, height) // a failed write shows again below
		}
		switch text, err := readMessage(screen); {
		case errors.Is(err, io.EOF) || text == "/exit":
			fmt.Fprint(cmd.OutOrStdout(), "\r\n")
			return nil
		case err != nil:
			return err
		case text == "/clear":
			conversation = f.newConversation()
		case text != "":
			if err := f.reply(cmd.Context(), model, conversation, text, keys, screen); err != nil {
				fmt.Fprintln(screen, "idem:", oneLine(err.Error()))
			}
		}
	}
}

// reply answers one message. The conversation keeps the turn unless it failed.
func (f *runFlags) reply(ctx context.Context, model *idem.Model, c *idem.Conversation, text string, keys *keyboard, screen io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	keys.interrupt.Store(&cancel)
	defer keys.interrupt.Store(nil)

	asked := *c
	asked.Messages = slices.Concat(c.Messages, []idem.Message{f.question(c, text)})
	settings := f.settings
	settings.Anticipate = true
	stream, err := model.Chat(ctx, &asked, settings)
	if err != nil {
		return err
	}
	answer, err := f.show(model, stream, screen, faint{screen})
	if err != nil && !errors.Is(err, context.Canceled) {
		return err
	}
	c.Messages = append(asked.Messages, idem.Message{Role: idem.Assistant, Content: idem.Text(answer.Text), Reasoning: answer.Reasoning})
	_, err = fmt.Fprintln(screen)
	return err
}

// readMessage reads lines until one ends that was neither pasted nor continued by a backslash.
func readMessage(screen *term.Terminal) (string, error) {
	var lines []string
	for screen.SetPrompt("> "); ; screen.SetPrompt("  ") {
		line, err := screen.ReadLine()
		pasted := errors.Is(err, term.ErrPasteIndicator)
		if err != nil && !pasted {
			return "", err
		}
		typed, continued := strings.CutSuffix(line, `\`)
		switch {
		case pasted:
			lines = append(lines, line)
		case continued:
			lines = append(lines, typed)
		default:
			return strings.TrimSpace(strings.Join(append(lines, line), "\n")), nil
		}
	}
}

// keyboard reads keys all the time, so that Ctrl-C, which a raw terminal turns into no signal, can stop an answer.
type keyboard struct {
	typed     chan byte
	stopped   <-chan struct{}
	interrupt atomic.Pointer[context.CancelFunc] // set during an answer
}

func newKeyboard(ctx context.Context, in io.Reader) *keyboard {
	k := &keyboard{typed: make(chan byte, 4096), stopped: ctx.Done()}
	go func() {
		defer close(k.typed)
		keys := bufio.NewReader(in)
		for key, err := keys.ReadByte(); err == nil; key, err = keys.ReadByte() {
			if cancel := k.interrupt.Load(); key == ctrlC && cancel != nil {
				(*cancel)()
			} else {
				k.typed <- key
			}
		}
	}()
	return k
}

func (k *keyboard) Read(p []byte) (int, error) {
	select {
	case key, open := <-k.typed:
		if open {
			return copy(p, []byte{key}), nil
		}
	case <-k.stopped:
	}
	return 0, io.EOF
}

// faint writes dimmed text.
type faint struct{ io.Writer }

func (f faint) Write(text []byte) (int, error) {
	_, err := fmt.Fprintf(f.Writer, "\x1b[2m%s\x1b[0m", text)
	return len(text), err
}

// terminal returns the descriptor of a reader or writer that is a terminal.
func terminal(stream any) (fd int, ok bool) {
	file, ok := stream.(*os.File)
	if !ok {
		return 0, false
	}
	return int(file.Fd()), term.IsTerminal(int(file.Fd()))
}
