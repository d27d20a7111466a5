package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

const (
	probeTimeout  = 10 * time.Second
	maxProbeBytes = 1 << 20
	// smallContext is about where an agent's own instructions and tools leave little room for work.
	smallContext = 32768
)

func newLaunch() *cobra.Command {
	var address, key, model string
	cmd := &cobra.Command{
		Use:   "launch claude|codex|opencode [-- ARGS]",
		Short: "Start a coding agent against a running server",
		Long: "Start an installed coding agent against a running 'idem serve'. The agent is set up by its\n" +
			"environment and flags alone; none of its files is edited. ARGS are passed on to it.",
		Example:   "  idem launch claude\n  idem launch codex --url http://127.0.0.1:9000 -- exec \"explain this repository\"",
		ValidArgs: []string{"claude", "codex", "opencode"},
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 || agents[args[0]].configure == nil {
				return usageError(cmd, errors.New("name an agent: claude, codex or opencode"))
			}
			return launch(cmd, args[0], args[1:], address, cmp.Or(key, os.Getenv("IDEM_API_KEY")), model)
		},
	}
	cmd.Flags().StringVar(&address, "url", "http://127.0.0.1:8080", "the server's `URL`")
	cmd.Flags().StringVar(&key, "api-key", "", "the server's `KEY` (default: $IDEM_API_KEY)")
	cmd.Flags().StringVar(&model, "model", "", "`NAME` of the model, where the server has several")
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return usageError(cmd, fmt.Errorf("%w (the agent's own flags go after --)", err))
	})
	return cmd
}

func launch(cmd *cobra.Command, name string, extra []string, address, key, model string) error {
	agent := agents[name]
	program, err := exec.LookPath(name)
	if err != nil {
		return fmt.Errorf("%s is not installed, or not on PATH; install it with 'npm install -g %s'", name, agent.npmPackage)
	}
	server, err := probeServer(cmd.Context(), address, key, model)
	if err != nil {
		return err
	}
	if server.context < smallContext {
		fmt.Fprintf(cmd.ErrOrStderr(), "idem: the server's context is only %d tokens, which %s may fill at once; raise its --context or --memory\n",
			server.context, name)
	}
	setup, err := agent.configure(server)
	if err != nil {
		return err
	}
	if host := server.localHost(); host != "" {
		setup.bypassProxy(host)
	}
	if err := becomeProcess(program, slices.Concat(setup.args, extra), setup.environment(os.Environ())); err != nil {
		return fmt.Errorf("starting %s: %w", program, err)
	}
	return nil
}

// endpoint is a running server, as an agent must know it.
type endpoint struct {
	url     string // without /v1
	key     string // never empty, since agents then ask for a login
	model   string
	context int
}

func probeServer(ctx context.Context, address, key, model string) (endpoint, error) {
	server := endpoint{url: strings.TrimSuffix(strings.TrimRight(address, "/"), "/v1"), key: cmp.Or(key, "idem")}
	if u, err := url.Parse(server.url); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return server, fmt.Errorf("--url is %q, but must be like http://127.0.0.1:8080", address)
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, server.url+"/v1/models", nil)
	if err != nil {
		return server, err
	}
	request.Header.Set("Authorization", "Bearer "+server.key)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return server, fmt.Errorf("no server answers at %s (%w); start one with 'idem serve MODEL', or give --url", server.url, errors.Unwrap(err))
	}
	defer response.Body.Close()
	var reply struct {
		Data []struct {
			ID      string `json:"id"`
			Context int    `json:"max_model_len"`
		} `json:"data"`
		Error struct{ Message string } `json:"error"`
	}
	err = json.NewDecoder(io.LimitReader(response.Body, maxProbeBytes)).Decode(&reply)
	switch {
	case response.StatusCode == http.StatusUnauthorized:
		return server, fmt.Errorf("the server at %s needs its key; give it with --api-key or IDEM_API_KEY", server.url)
	case reply.Error.Message != "":
		return server, fmt.Errorf("the server at %s answered %s: %.200q", server.url, response.Status, reply.Error.Message)
	case err != nil || len(reply.Data) == 0 || reply.Data[0].ID == "" || len(reply.Data) == 1 && reply.Data[0].Context < 1:
		return server, fmt.Errorf("%s is not an idem server: /v1/models answered %s without a model and its context; check --url", server.url, response.Status)
	}
	var names []string
	for _, offer := range reply.Data {
		names = append(names, offer.ID)
	}
	i := slices.IndexFunc(names, func(name string) bool { return name == model || model == "" && len(names) == 1 })
	switch {
	case i < 0:
		return server, fmt.Errorf("choose one of the server's models with --model: %s", strings.Join(names, ", "))
	case reply.Data[i].Context < 1:
		return server, fmt.Errorf("the server cannot load %s; its log says why", model)
	}
	server.model, server.context = names[i], reply.Data[i].Context
	return server, nil
}
