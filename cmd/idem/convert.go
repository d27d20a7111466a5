package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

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
	if err := errors.Join(writeModel(cmd, m, output), m.Close()); err != nil {
		return err
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), output)
	return err
}

// writeModel writes a model's GGUF and, if it has a vision tower, the mmproj file beside that.
func writeModel(cmd *cobra.Command, m *model.Model, output string) (err error) {
	write := func(path string, convert func(context.Context, string, func(done, total int64)) error) error {
		progress := newProgress(cmd.ErrOrStderr())
		defer progress.stop()
		return convert(cmd.Context(), path, func(done, total int64) { progress.report(filepath.Base(path), done, total) })
	}
	if !m.HasTower() {
		return write(output, m.Convert)
	}
	tower, err := m.OpenTower()
	if err != nil {
		cmd.PrintErrln("the vision tower is left out:", err)
		return write(output, m.Convert)
	}
	defer func() { err = errors.Join(err, tower.Close()) }()
	projector := hub.ProjectorPath(output)
	if err := cmp.Or(model.CheckOutput(output, tower.Files()), model.CheckOutput(projector, slices.Concat(m.Files(), tower.Files()))); err != nil {
		return err
	}
	if err := write(output, m.Convert); err != nil {
		return err
	}
	return write(projector, tower.Convert)
}
