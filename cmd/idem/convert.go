package main

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/idem-llm/idem/internal/files/hub"
	"github.com/idem-llm/idem/internal/model"
	"github.com/idem-llm/idem/internal/model/ryzen"
)

func newConvert() *cobra.Command {
	var output string
	var opts model.Options
	cmd := &cobra.Command{
		Use:     "convert MODEL -o FILE.gguf",
		Short:   "Write a model as a GGUF file",
		Example: "  idem convert HuggingFaceTB/SmolLM2-135M-Instruct -o smol.gguf --quantize q8_0",
		Args:    modelArgs(0),
		RunE: func(cmd *cobra.Command, args []string) error {
			if output == "" {
				return usageError(cmd, errors.New("name the file to write with -o"))
			}
			return convert(cmd, args[0], output, opts)
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "", "the GGUF `FILE` to write")
	registerQuantize(cmd.Flags(), &opts.Quantize)
	return cmd
}

func convert(cmd *cobra.Command, name, output string, opts model.Options) error {
	if err := ryzen.Hint(name); err != nil {
		return err
	}
	path, err := download(cmd, func(client *hub.Client) (string, error) { return client.Resolve(cmd.Context(), name) })
	if err != nil {
		return err
	}
	m, err := model.Open(path, opts)
	if err != nil {
		return err
	}
	progress := newProgress(cmd.ErrOrStderr())
	err = m.Convert(cmd.Context(), output, func(done, total int64) { progress.report(filepath.Base(output), done, total) })
	progress.stop()
	if err := errors.Join(err, m.Close()); err != nil {
		return err
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), output)
	return err
}
