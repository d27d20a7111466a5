package main

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/engine"
	"github.com/idem-llm/idem/internal/files/hub"
	"github.com/idem-llm/idem/server"
)

const defaultUnloadAfter = 10 * time.Minute

// registerServed adds the flags of a model that is served.
func (f *engineFlags) registerServed(flags *pflag.FlagSet) {
	flags.StringVar(&f.opts.Alias, "alias", "", "the model's `NAME` in the API")
	registerDefaults(flags, &f.opts.Defaults)
	f.register(flags, engine.DefaultParallel, idem.DraftAuto)
}

// servedModel is a model to offer.
type servedModel struct {
	name  string
	opts  idem.Options
	found bool // nobody named it, so it is left out if it cannot run
}

// chooseModels returns the MODEL arguments or, with none, all that are downloaded or in the config file.
func (f *serveFlags) chooseModels(cmd *cobra.Command, args []string) (models []servedModel, err error) {
	config, err := readConfig(f.config)
	if err != nil {
		return nil, err
	}
	switch {
	case len(args) != 1 && cmd.Flags().Changed("alias"):
		return nil, usageError(cmd, errors.New("--alias needs one MODEL; give several their aliases in a --config file"))
	case f.engine.opts.Job != nil && (len(args) > 1 || f.unloadAfter > 0 || f.config != ""):
		return nil, usageError(cmd, errors.New("--mpi takes one MODEL, and neither --unload-after nor --config"))
	case f.unloadAfter < 0:
		return nil, fmt.Errorf("--unload-after is %v, but cannot be negative", f.unloadAfter)
	}
	names := args
	if len(args) == 0 {
		names, err = downloadedModels(cmd.Context())
		if err != nil {
			return nil, err
		}
	}
	unused := config.tables()
	for _, name := range names {
		table, err := config.tableOf(name)
		if err != nil {
			return nil, err
		}
		opts, err := config.options(cmd, f.engine, table)
		if err != nil {
			return nil, err
		}
		opts.Offline = len(args) == 0 && table == ""
		models = append(models, servedModel{name, opts, opts.Offline})
		unused = slices.DeleteFunc(unused, func(other string) bool { return other == table })
	}
	for _, table := range unused {
		opts, err := config.options(cmd, f.engine, table)
		switch {
		case err != nil:
			return nil, err
		case len(args) == 0:
			models = append(models, servedModel{name: config.locate(table), opts: opts})
		default:
			opts.Logger.Warn("the config file has settings for a model that is not served", "model", table)
		}
	}
	if len(models) == 0 {
		return nil, usageError(cmd, errors.New("no model is downloaded; name a MODEL, or get one with 'idem pull'"))
	}
	return models, nil
}

func downloadedModels(ctx context.Context) (names []string, err error) {
	downloads, err := hub.New().Downloads(ctx)
	for _, d := range downloads {
		if !d.Drafter {
			names = append(names, d.Model)
		}
	}
	return names, err
}

// service is what a server answers with: one model, or a catalog.
type service interface {
	SaveCache(context.Context) error
	Close() error
}

// offerOne loads a model for as long as the server runs. The context ends if it fails.
func offerOne(cmd *cobra.Command, srv *server.Server, m servedModel, heap *heapLimit) (service, context.Context, error) {
	model, err := loadModel(cmd, m.name, m.opts)
	if err != nil {
		return nil, nil, err
	}
	if err := printInfo(cmd.ErrOrStderr(), model.Info()); err != nil {
		return nil, nil, errors.Join(err, model.Close())
	}
	heap.set(model.Info().Memory)
	srv.SetModel(model)
	return model, model.Failed(), nil
}

// offerCatalog offers models that are loaded as they are needed. A lone MODEL is loaded at once.
func (f *serveFlags) offerCatalog(cmd *cobra.Command, srv *server.Server, models []servedModel, heap *heapLimit) (service, error) {
	catalog, err := idem.NewCatalog(idem.CatalogOptions{
		Memory: int64(f.engine.memory), UnloadAfter: f.unloadAfter, Logger: f.server.Logger,
		Changed: func(plan idem.MemoryPlan) {
			heap.set(plan)
			debug.FreeOSMemory()
		},
	})
	if err != nil {
		return nil, err
	}
	if err := f.fill(cmd, catalog, models); err != nil {
		return nil, errors.Join(err, catalog.Close())
	}
	srv.SetCatalog(catalog)
	return catalog, nil
}

func (f *serveFlags) fill(cmd *cobra.Command, catalog *idem.Catalog, models []servedModel) error {
	log := f.server.Logger
	for _, m := range models {
		progress := newProgress(cmd.ErrOrStderr())
		m.opts.Downloading = progress.report
		err := catalog.Add(cmd.Context(), m.name, m.opts)
		progress.stop()
		switch failure, alone := errors.AsType[*idem.LoadError](err); {
		case err == nil:
		case !alone || f.server.AnyModelName:
			return err
		case m.found:
			catalog.Withdraw(failure.Name)
			log.Info("a download is not offered", "model", failure.Name, "cause", failure.Err)
		default:
			log.Warn("a model cannot be loaded", "model", failure.Name, "cause", failure.Err)
		}
	}
	offers := catalog.Offers()
	if !slices.ContainsFunc(offers, func(o idem.Offer) bool { return o.Info.Context > 0 }) {
		return errors.New("none of the models can be loaded; the lines above say why")
	}
	for _, offer := range offers {
		if info := offer.Info; info.Context > 0 {
			tuneRuntime(info)
			log.Info("on offer", "model", info.Name, "context", info.Context, "sampling", info.Sampling.String())
		}
	}
	if !f.server.AnyModelName {
		return nil
	}
	model, release, err := catalog.Acquire(cmd.Context(), "")
	if err != nil {
		return err
	}
	defer release()
	return printInfo(cmd.ErrOrStderr(), model.Info())
}
