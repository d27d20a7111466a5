package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/idem-llm/idem/internal/files/hub"
	"github.com/idem-llm/idem/internal/model"
)

func newPull() *cobra.Command {
	return &cobra.Command{
		Use:     "pull MODEL",
		Short:   "Download, update or repair a model, and print its path",
		Example: "  idem pull HuggingFaceTB/SmolLM2-135M-Instruct",
		Args:    modelArgs(0),
		RunE: func(cmd *cobra.Command, args []string) error {
			path, err := download(cmd, func(client *hub.Client) (string, error) {
				client.WithDrafter = true
				return client.Pull(cmd.Context(), args[0])
			})
			if err != nil {
				return err
			}
			suggestDrafter(cmd, cmd.ErrOrStderr(), args[0])
			_, err = fmt.Fprintln(cmd.OutOrStdout(), path)
			return err
		},
	}
}

// suggestDrafter names the drafter that was published for a model, unless one has been pulled.
func suggestDrafter(cmd *cobra.Command, out io.Writer, name string) {
	if drafter, known := model.KnownDrafter(name); known {
		if _, pulled := hub.New().Cached(cmd.Context(), drafter); !pulled && len(hub.New().Drafters(name)) == 0 {
			fmt.Fprintf(out, "A drafter made for this model can speed up decoding: idem pull %s\n", drafter)
		}
	}
}

// download calls a hub client's Pull or Resolve, and shows its progress.
func download(cmd *cobra.Command, get func(*hub.Client) (string, error)) (string, error) {
	progress := newProgress(cmd.ErrOrStderr())
	defer progress.stop()
	client := hub.New()
	client.Screen = model.Screen
	client.Progress = func(p hub.Progress) { progress.report(p.File, p.Done, p.Total) }
	client.Notice = func(message string) {
		progress.stop() // or the bar would draw over it
		fmt.Fprintln(cmd.ErrOrStderr(), "idem:", message)
	}
	return get(client)
}
