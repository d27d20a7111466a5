package main

import (
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/idem-llm/idem/internal/base/host"
	"github.com/idem-llm/idem/internal/engine/disk"
)

func newCache() *cobra.Command {
	cmd := &cobra.Command{
		Use: "cache", Short: "Show or empty the prefix cache on disk", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	var dir string
	registerCacheDir(cmd.PersistentFlags(), &dir)
	add := func(use, short string, do func(out io.Writer, dir string) error) {
		cmd.AddCommand(&cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if dir == "" {
				if dir, err = disk.DefaultDir(); err != nil {
					return fmt.Errorf("%w; give --cache-dir", err)
				}
			}
			return do(cmd.OutOrStdout(), dir)
		}})
	}
	add("list", "Show what each model keeps on disk", listCache)
	add("clear", "Remove every entry", clearCache)
	return cmd
}

func listCache(out io.Writer, dir string) error {
	models, err := disk.List(dir)
	if err != nil {
		return err
	}
	if len(models) == 0 {
		_, err := fmt.Fprintf(out, "%s is empty\n", dir)
		return err
	}
	table := newTable(out)
	fmt.Fprintln(table, "MODEL\tFINGERPRINT\tPAGES\tSNAPSHOTS\tSIZE\tLAST USED")
	for _, m := range models {
		fmt.Fprintf(table, "%s\t%.12s\t%d\t%d\t%s\t%s\n",
			m.Model, m.Fingerprint, m.Pages, m.Snapshots, host.Size(m.Bytes), m.LastUsed.Format(time.DateTime))
	}
	return table.Flush()
}

func clearCache(out io.Writer, dir string) error {
	freed, err := disk.Clear(dir)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "freed %s in %s\n", host.Size(freed), dir)
	return err
}

func newTable(out io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(out, 0, 0, 2, ' ', 0) }
