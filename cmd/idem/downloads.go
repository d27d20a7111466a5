package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/idem-llm/idem/internal/base/host"
	"github.com/idem-llm/idem/internal/files/hub"
)

func newList() *cobra.Command {
	return &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the models that are downloaded", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			downloads, err := hub.New().Downloads(cmd.Context())
			if err != nil {
				return err
			}
			table := newTable(cmd.OutOrStdout())
			fmt.Fprintln(table, "MODEL\tSIZE")
			for _, d := range downloads {
				fmt.Fprintf(table, "%s\t%s\n", d.Model, host.Size(d.Size))
			}
			return table.Flush()
		},
	}
}

func newRemove() *cobra.Command {
	return &cobra.Command{
		Use:   "rm MODEL...",
		Short: "Remove downloaded models",
		Long:  "Remove models from the Hugging Face cache. Files that another revision or quantisation uses stay.",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return usageError(cmd, errors.New("name a MODEL, as 'idem list' shows it"))
			}
			for _, name := range args {
				freed, err := hub.New().Remove(cmd.Context(), name)
				if err != nil {
					return err
				}
				fmt.Fprintf(cmd.OutOrStdout(), "removed %s, which freed %s\n", name, host.Size(freed))
			}
			return nil
		},
	}
}
