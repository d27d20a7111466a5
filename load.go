package idem

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/idem-llm/idem/internal/backend/cpu"
	"github.com/idem-llm/idem/internal/engine"
	"github.com/idem-llm/idem/internal/engine/disk"
	"github.com/idem-llm/idem/internal/files/hub"
	"github.com/idem-llm/idem/internal/model"
	"github.com/idem-llm/idem/internal/model/ryzen"
	"github.com/idem-llm/idem/internal/text/chat"
)

// What the memory plan sets aside for the process itself with dozens of requests, and for each token of the
// vocabulary (the tokenizer, the grammar's trie and masks, and the sampler's rows).
const (
	reserveBytes         = 64 << 20
	reserveBytesPerToken = 256
)

// Options say how to load a model. Each zero field takes a default. Only Quantize and CacheType change the logits.
type Options struct {
	Threads  int    // by default one for each physical core
	ISA      string // "purego", "avx2", "avx512" or "neon"; by default the fastest that the CPU has
	Chunk    int    // most prompt tokens in one pass
	Parallel int    // most sequences in one pass
	Queue    int    // most sequences that wait; past that, requests fail with ErrBusy
	Context  int    // most tokens in one sequence; by default the model's. It is cut to what Memory holds.
	Memory   int64  // bytes for everything; by default the host's or its cgroup's, less headroom

	Quantize     string // such as "q8_0" or "q4_0"; applies to weights that are stored as floats
	CacheType    string // how keys and values are stored: "f16" (the default) or "q8_0"
	ChatTemplate string // Jinja source that replaces the model's

	// Draft says what guesses tokens ahead, which saves time and never changes an answer: DraftAuto (the
	// default), DraftNone, DraftNgram, DraftMTP, or a DFlash drafter or small model, named as for Load.
	// A named drafter always drafts.
	Draft string

	CacheDir  string // the prefix cache's folder; by default under the user's cache folder
	CacheDisk int64  // most bytes in it; negative keeps the cache in memory, and writes only the weights' hash, if CacheDir is set

	// Job, if set, spreads the model over its ranks. Threads and Memory are then for each of them.
	Job *Job

	Logger *slog.Logger // for warnings; nil is silent
	// Downloading, if set, is called as a file arrives. Its last call for a file has done equal to total.
	Downloading func(file string, done, total int64)
	// Loading, if set, is called in the same way as the weights are repacked.
	Loading func(done, total int64)
}

// Load makes a model ready to answer. The name is a GGUF file, a Hugging Face folder, OWNER/REPO or
// OWNER/REPO:QUANT; a repository is downloaded unless the Hugging Face cache has it. ctx bounds only the download.
func Load(ctx context.Context, name string, opts Options) (*Model, error) {
	p, err := prepare(ctx, name, opts)
	if err != nil {
		return nil, err
	}
	m, err := p.start()
	if err != nil {
		return nil, errors.Join(err, p.close())
	}
	return m, nil
}

// Inspect returns the Info that Load would give, without taking the memory to run the model.
func Inspect(ctx context.Context, name string, opts Options) (Info, error) {
	p, err := prepare(ctx, name, opts)
	if err != nil {
		return Info{}, err
	}
	return p.info(p.files.Fingerprint(p.opts.CacheDir)), p.close()
}

// prepared is a model that has been opened and sized, but not compiled.
type prepared struct {
	opts       Options // with its defaults; CacheDir is empty if nothing is to be written
	name, path string
	files      *model.Model
	drafter    *model.Drafter // the neural one, or nil
	drafters   Drafters
	backend    *cpu.Backend
	memory     engine.MemoryPlan
	// fingerprints gives the model's, and the one that keys its state. The first call reads the weights.
	fingerprints func() (model, state string)
}

func prepare(ctx context.Context, name string, opts Options) (p *prepared, err error) {
	if err := ryzen.Hint(name); err != nil {
		return nil, err
	}
	p = &prepared{opts: opts.withDefaults(), name: displayName(name)}
	p.fingerprints = sync.OnceValues(p.takeFingerprints)
	if p.backend, err = cpu.New(cpu.Options{Threads: p.opts.Threads, ISA: opts.ISA, Progress: opts.Loading}); err != nil {
		return nil, err
	}
	client := hub.New()
	client.Screen = model.Screen
	if opts.Downloading != nil {
		client.Progress = func(p hub.Progress) { opts.Downloading(p.File, p.Done, p.Total) }
	}
	if p.path, err = client.Resolve(ctx, name); err != nil {
		return nil, err
	}
	if p.files, err = model.Open(p.path, model.Options{Quantize: opts.Quantize, CacheType: opts.CacheType}); err != nil {
		return nil, err
	}
	if p.files.QuantisedInVain() {
		p.opts.Logger.Warn("--quantize changes nothing, since these weights are quantised already")
	}
	if err = p.planDrafting(ctx, client); err != nil {
		return nil, errors.Join(err, p.close())
	}
	if context := p.memory.Limits.Context; context < opts.Context {
		p.opts.Logger.Warn("the context was cut to fit in memory", "asked", opts.Context, "context", context)
	} else if context > p.files.Context {
		p.opts.Logger.Warn("the context is longer than the model is meant for", "context", context, "model", p.files.Context)
	}
	return p, nil
}

func (o Options) withDefaults() Options {
	o.Draft = cmp.Or(o.Draft, DraftAuto)
	if o.Job != nil {
		o.Threads, o.Memory = cmp.Or(o.Threads, o.Job.threads), o.Job.memory
	}
	if o.Logger == nil {
		o.Logger = slog.New(slog.DiscardHandler)
	}
	if o.CacheDisk < 0 {
		o.CacheDisk = 0
		return o
	}
	o.CacheDisk = cmp.Or(o.CacheDisk, disk.DefaultCapacity)
	if o.CacheDir == "" {
		var err error
		if o.CacheDir, err = disk.DefaultDir(); err != nil {
			o.Logger.Warn("the cache is kept in memory only", "cause", err)
		}
	}
	return o
}

// displayName keeps a local model's folder out of what clients are told.
func displayName(name string) string {
	if ref, ok := hub.ParseRef(name); ok {
		return ref.String()
	}
	if absolute, err := filepath.Abs(name); err == nil {
		name = absolute
	}
	return strings.TrimSuffix(filepath.Base(name), ".gguf")
}

func (p *prepared) start() (*Model, error) {
	m := &Model{tokenizer: p.files.Tokenizer, stopTokens: p.files.StopTokens, log: p.opts.Logger}
	if job := p.opts.Job; job != nil {
		if err := job.lead(p); err != nil {
			return nil, err
		}
	}
	var beside sync.WaitGroup
	beside.Go(func() { m.codec, m.noChat = p.codec() })
	beside.Go(func() { p.fingerprints() })
	program, err := p.executor().Compile(p.plan(), p.memory.Limits)
	notice := time.AfterFunc(time.Second, func() { p.opts.Logger.Info("still hashing the weights for the fingerprint") })
	beside.Wait()
	notice.Stop()
	if err != nil {
		return nil, err
	}
	fingerprint, stateFingerprint := p.fingerprints()
	m.info = p.info(fingerprint)
	// A model whose own template is unusable can still continue a prompt.
	if m.noChat != nil && p.opts.ChatTemplate != "" {
		return nil, errors.Join(m.noChat, program.Close())
	}
	m.engine, err = engine.New(program, engine.Options{
		Memory: p.memory, Vocab: p.files.Vocab, Fingerprint: stateFingerprint, Model: p.name, Drafting: p.drafting(program),
		CacheDir: p.opts.CacheDir, CacheDisk: p.opts.CacheDisk, Queue: p.opts.Queue, Log: p.opts.Logger,
	})
	if err != nil {
		return nil, errors.Join(err, program.Close())
	}
	m.info.BatchWidth = p.memory.Width()
	m.close = sync.OnceValue(func() error {
		m.engine.Close()
		return errors.Join(program.Close(), p.close())
	})
	return m, nil
}

func (p *prepared) codec() (*chat.Codec, error) {
	source := cmp.Or(p.opts.ChatTemplate, p.files.ChatTemplate)
	if source == "" {
		return nil, fmt.Errorf("%s has no chat template", p.name)
	}
	template, err := chat.NewTemplate(source, chat.Options{BOS: p.files.BOSText, EOS: p.files.EOSText})
	if err != nil {
		return nil, err
	}
	return chat.NewCodec(template, p.files.Tokenizer, p.files.Vocab, p.files.StopTokens), nil
}
