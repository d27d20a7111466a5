package main

import (
	"context"
	"fmt"
	"log"
	"path/filepath"
	"slices"
	"strings"

	"github.com/idem-llm/idem/tools/internal/probe"
)

// engine is a contestant. Its speeds are tokens a second.
type engine interface {
	name() string
	single(ctx context.Context, model string) (prefill, decode float64, err error)
	batch(ctx context.Context, model string) (decode float64, err error)
	serve(ctx context.Context, model string, context, parallel int) (*server, error)
	// serveDeep starts a server that holds the first depthTokens of every deep prompt.
	serveDeep(ctx context.Context, model string) (*server, error)
}

func (c *contest) measure(ctx context.Context, model string) (results, error) {
	demand, err := probe.ReadDemand(model)
	if err != nil {
		return nil, err
	}
	machine, err := probe.NewMachine(c.isa, c.threads)
	if err != nil {
		return nil, err
	}
	defer machine.Close()
	servers := map[engine]*server{}
	for _, e := range c.engines {
		if slices.Contains(c.measures, "deep") {
			servers[e], err = e.serveDeep(ctx, model)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", e.name(), err)
			}
			defer servers[e].stop()
		}
	}

	var measured results
	for round := range c.rounds {
		for _, measure := range c.measures {
			for turn := range c.engines {
				e := c.engines[(turn+round)%len(c.engines)]
				speeds, err := sample(ctx, e, servers[e], measure, model)
				if err != nil {
					return nil, fmt.Errorf("%s, %s: %w", e.name(), measure, err)
				}
				log.Printf("%s round %d: %s %v", filepath.Base(model), round+1, e.name(), speeds)
				for _, name := range measureOrder {
					if speed, ok := speeds[name]; ok {
						r := measured.row(key{strings.TrimSuffix(filepath.Base(model), ".gguf"), c.isa, c.threads, name})
						r.Speeds[e.name()] = append(r.Speeds[e.name()], speed)
						if e.name() == ours {
							r.recordLimit(machine, demand)
						}
					}
				}
			}
		}
	}
	return measured, nil
}

func sample(ctx context.Context, e engine, deep *server, measure, model string) (map[string]float64, error) {
	switch measure {
	case "single":
		p, d, err := e.single(ctx, model)
		return map[string]float64{prefill: p, decode: d}, err
	case "batch":
		d, err := e.batch(ctx, model)
		return map[string]float64{batchDecode: d}, err
	default:
		p, d, err := deep.continueDepth(ctx)
		return map[string]float64{deepPrefill: p, deepDecode: d}, err
	}
}
