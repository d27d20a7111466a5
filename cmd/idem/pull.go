package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/idem-llm/idem/internal/hub"
)

func newPull() *cobra.Command {
	return &cobra.Command{
		Use:     "pull MODEL",
		Short:   "Download a model, or update it to its newest revision, and print its path",
		Example: "  idem pull HuggingFaceTB/SmolLM2-135M-Instruct",
		Args:    modelArgs(0),
		RunE: func(cmd *cobra.Command, args []string) error {
			path, err := download(cmd, args[0], (*hub.Client).Pull)
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), path)
			return err
		},
	}
}

// download calls a hub client's Pull or Resolve, and shows its progress.
func download(cmd *cobra.Command, name string, get func(*hub.Client, context.Context, string) (string, error)) (string, error) {
	progress := newProgress(cmd.ErrOrStderr())
	defer progress.stop()
	client := hub.New()
	client.Progress = func(p hub.Progress) { progress.report(p.File, p.Done, p.Total) }
	return get(client, cmd.Context(), name)
}
