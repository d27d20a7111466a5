package main

import (
	"cmp"
	"encoding/json"
	"io"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/idem-llm/idem/internal/audit/client"
)

// remoteFlags are the flags of every command that tests a running server and reports on it.
type remoteFlags struct {
	url, key, model string
	json            bool
}

func (f *remoteFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.url, "url", "", "`URL` of an OpenAI-compatible server, such as http://127.0.0.1:8080")
	flags.StringVar(&f.key, "api-key", "", "that server's `KEY` (default: $IDEM_API_KEY)")
	flags.StringVar(&f.model, "model", "", "`NAME` of the model on that server (default: the first that it lists)")
	flags.BoolVar(&f.json, "json", false, "print the report as JSON")
}

func (f *remoteFlags) connect(cmd *cobra.Command) (*client.Client, error) {
	return client.Connect(cmd.Context(), f.url, cmp.Or(f.key, os.Getenv("IDEM_API_KEY")), f.model)
}

func (f *remoteFlags) print(cmd *cobra.Command, report interface{ Print(io.Writer) error }) error {
	if f.json {
		return json.NewEncoder(cmd.OutOrStdout()).Encode(report)
	}
	return report.Print(cmd.OutOrStdout())
}
