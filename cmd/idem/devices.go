package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/idem-llm/idem/internal/assemble"
	"github.com/idem-llm/idem/internal/base/host"
)

func newDevices() *cobra.Command {
	return &cobra.Command{
		Use:   "devices",
		Short: "List devices, their memory, and the result of the self-check",
		Long: "List the values of --device. Each GPU's kernels are compared with the CPU's on small inputs, and one that\n" +
			"differs is never used. Before a model runs, the kernels that it needs are checked again.",
		Args: cobra.NoArgs,
		RunE: listDevices,
	}
}

func listDevices(cmd *cobra.Command, _ []string) error {
	reports, err := assemble.CheckDevices()
	if err != nil {
		return err
	}
	table := newTable(cmd.OutOrStdout())
	fmt.Fprintln(table, "DEVICE\tNAME\tMEMORY\tFREE\tSELF-CHECK")
	for _, r := range reports {
		d := r.Device
		if d == nil {
			fmt.Fprintf(table, "%s\t-\t-\t-\tnone found: %s\n", r.ID, oneLine(r.Err.Error()))
			continue
		}
		name, result := d.Name, "pass"
		switch {
		case d.Software:
			name += " (software)"
		case d.Integrated:
			name += " (integrated)"
		}
		switch {
		case r.ID == assemble.DeviceCPU:
			result = "reference"
		case r.Err != nil:
			result = "FAIL: " + oneLine(r.Err.Error())
		case d.Software || !d.Faster:
			result += "; used only if named"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", r.ID, name, host.Size(d.Total), host.Size(d.Free), result)
	}
	return table.Flush()
}
