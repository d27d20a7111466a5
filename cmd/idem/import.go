package main

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/idem-llm/idem/internal/model/ryzen"
)

func newImport() *cobra.Command {
	var output string
	var opts ryzen.Options
	cmd := &cobra.Command{
		Use:   "import PACK_DIR -o FILE.gguf",
		Short: "Turn an AMD Ryzen AI model pack into a GGUF file",
		Long: "Turn an AMD Ryzen AI NPU pack (version 1.8 or 1.9) into a GGUF file with the same weights.\n" +
			"A pack that does not confirm the layout that its config implies is refused; 'idem inspect PACK_DIR' shows why.",
		Example: "  idem import Qwen2.5-1.5B-Instruct_rai_1.8.0_npu_4K -o qwen.gguf",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 || output == "" {
				return usageError(cmd, errors.New("name one PACK_DIR, and the file to write with -o"))
			}
			return importPack(cmd, args[0], output, opts)
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "", "the GGUF `FILE` to write")
	registerPack(cmd.Flags(), &opts)
	return cmd
}

func registerPack(flags *pflag.FlagSet, opts *ryzen.Options) {
	flags.StringVar(&opts.Config, "config", "", "for a pack: the base model's config.json `FILE`, in place of the pack's")
	flags.StringVar(&opts.Tokenizer, "tokenizer", "", "for a pack: a `DIR` with the base model's tokenizer and chat template")
}

func openPack(cmd *cobra.Command, dir string, opts ryzen.Options) (*ryzen.Pack, error) {
	progress := newProgress(cmd.ErrOrStderr())
	defer progress.stop()
	opts.Progress = func(done, total int64) { progress.report("checking", done, total) }
	return ryzen.Open(cmd.Context(), dir, opts)
}

func importPack(cmd *cobra.Command, dir, output string, opts ryzen.Options) error {
	pack, err := openPack(cmd, dir, opts)
	if err != nil {
		return err
	}
	progress := newProgress(cmd.ErrOrStderr())
	err = pack.Write(cmd.Context(), output, func(done, total int64) { progress.report(filepath.Base(output), done, total) })
	progress.stop()
	if err := errors.Join(err, pack.Close()); err != nil {
		return err
	}
	for _, warning := range pack.Warnings {
		fmt.Fprintln(cmd.ErrOrStderr(), "warning:", warning)
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), output)
	return err
}

// inspectPack fails, after its report, if the pack would be refused.
func inspectPack(cmd *cobra.Command, dir string, opts ryzen.Options) error {
	pack, err := openPack(cmd, dir, opts)
	if err != nil {
		return err
	}
	return errors.Join(printPack(cmd.OutOrStdout(), pack), pack.Close(), pack.Err())
}

func printPack(out io.Writer, pack *ryzen.Pack) error {
	table := newTable(out)
	for _, f := range pack.Findings {
		fmt.Fprintf(table, "%s\t%s\n", f.Label, f.Text)
	}
	for _, warning := range pack.Warnings {
		fmt.Fprintf(table, "warning\t%s\n", warning)
	}
	for _, refusal := range pack.Refusals {
		fmt.Fprintf(table, "refused\t%v\n", refusal)
	}
	if pack.Err() == nil {
		fmt.Fprintln(table, "result\tit can be imported")
	}
	return table.Flush()
}
