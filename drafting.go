package idem

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/engine"
	"github.com/idem-llm/idem/internal/engine/draft"
	"github.com/idem-llm/idem/internal/files/hub"
	"github.com/idem-llm/idem/internal/model"
)

// The values of Options.Draft that do not name a model.
const (
	DraftAuto  = "auto"  // n-gram lookup and the best neural drafter at hand, each only where it pays
	DraftNone  = "none"  // plain decoding
	DraftNgram = "ngram" // lookup in the prompt and the answer
	DraftMTP   = "mtp"   // the model's own multi-token prediction head
)

// Drafters describes a model's speculative decoding. Each name is a value for Options.Draft.
type Drafters struct {
	InUse  []string
	Auto   bool     // they draft only where that pays
	Usable []string // what could be named without a download, InUse among them
	Known  string   // the repository of a drafter that was published for this model, or ""
}

// String words the drafters in one line.
func (d Drafters) String() string {
	text := cmp.Or(strings.Join(d.InUse, " and "), DraftNone)
	if d.Auto && len(d.InUse) > 0 {
		text += ", where it pays"
	}
	if d.Known != "" && !slices.Contains(d.Usable, d.Known) {
		text += fmt.Sprintf("; `idem pull %s` fetches one made for this model", d.Known)
	}
	return text
}

// planDrafting opens the drafters that the options ask for, and plans memory with them.
func (p *prepared) planDrafting(ctx context.Context, client *hub.Client) error {
	d := &p.drafters
	d.Known, _ = model.KnownDrafter(p.name)
	paths := map[string]string{DraftMTP: DraftMTP}
	if d.Known != "" {
		if path, ok := client.Cached(ctx, d.Known); ok {
			d.Usable, paths[d.Known] = append(d.Usable, d.Known), path
		}
	}
	if p.files.HasMTP() {
		d.Usable = append(d.Usable, DraftMTP)
	}
	d.Usable = append(d.Usable, DraftNgram)

	switch name := p.opts.Draft; name {
	case DraftAuto:
		return p.pickDrafters(paths)
	case DraftNone:
		return p.use("")
	case DraftNgram, DraftMTP:
		return p.use(paths[name], name)
	default:
		path, err := client.Resolve(ctx, name)
		if err != nil {
			return fmt.Errorf("--draft takes auto, none, ngram, mtp or a model: %w", err)
		}
		if !slices.Contains(d.Usable, name) {
			d.Usable = slices.Insert(d.Usable, 0, name)
		}
		return p.use(path, name)
	}
}

// pickDrafters takes the first usable drafter that fits the model and leaves it enough of its context,
// and n-gram lookup with it. What nobody asked for never keeps a model from loading.
func (p *prepared) pickDrafters(paths map[string]string) error {
	if err := p.use(""); err != nil {
		return err
	}
	d, least := &p.drafters, p.memory.Limits.Context
	if least != p.opts.Context {
		least -= least / 4
	}
	d.Auto = true
	for len(d.Usable) > 0 {
		name := d.Usable[0]
		err := p.use(paths[name], slices.Compact([]string{name, DraftNgram})...)
		if err == nil && p.memory.Limits.Context >= least {
			return nil
		}
		if err == nil {
			err = fmt.Errorf("it would cut the context to %d tokens; raise --memory", p.memory.Limits.Context)
		}
		p.opts.Logger.Warn("a drafter is left out", "drafter", name, "cause", err)
		d.Usable = d.Usable[1:]
	}
	return p.use("")
}

// use replaces the drafters in use, of which a neural one has a path, and plans memory for them.
func (p *prepared) use(path string, names ...string) error {
	err := p.closeDrafter()
	if err == nil && path != "" {
		p.drafter, err = p.files.OpenDrafter(path)
	}
	if err != nil {
		return err
	}
	p.drafters.InUse = names
	p.memory, err = engine.PlanMemory(p.executor(), p.plan(), engine.Wants{
		Memory: p.opts.Memory, Reserve: reserveBytes + reserveBytesPerToken*int64(p.files.Vocab),
		Context: cmp.Or(p.opts.Context, p.files.Context), Chunk: p.opts.Chunk, Parallel: p.opts.Parallel, Drafts: len(names) > 0,
		CacheDisk: p.opts.CacheDisk,
	})
	return err
}

func (p *prepared) plan() *backend.Plan {
	if p.drafter != nil {
		return p.drafter.Plan
	}
	return p.files.Plan
}

// takeFingerprints also gives the key of the cache, which holds a neural drafter's state beside the model's.
func (p *prepared) takeFingerprints() (fingerprint, state string) {
	if fingerprint = p.files.Fingerprint(p.opts.CacheDir); p.drafter != nil {
		return fingerprint, p.drafter.StateFingerprint(fingerprint, p.opts.CacheDir)
	}
	return fingerprint, fingerprint
}

func (p *prepared) drafting(program backend.Program) engine.Drafting {
	d := engine.Drafting{Lookup: slices.Contains(p.drafters.InUse, DraftNgram), Always: !p.drafters.Auto}
	if p.drafter != nil {
		shape := draft.Shape{MaxDepth: p.drafter.MaxDepth, Recurrent: p.drafter.Recurrent, Block: (*draft.Block)(p.drafter.Block)}
		d.Neural, d.Serial = draft.NewNeural(program, shape), shape.Block == nil
	}
	return d
}

func (p *prepared) closeDrafter() error {
	drafter := p.drafter
	if p.drafter = nil; drafter == nil {
		return nil
	}
	return drafter.Close()
}

func (p *prepared) close() error { return errors.Join(p.closeDrafter(), p.files.Close()) }
