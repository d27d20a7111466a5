// Package hub turns a MODEL argument into a local path, downloading from the Hugging Face hub into
// the cache that the huggingface_hub library uses.
//
// Invariants:
//   - A blob gets its name only once its checksum has been verified.
//   - refs/main moves only once the files that were asked for are all in its snapshot.
//   - Only Pull moves refs/main to another commit.
package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/idem-llm/idem/internal/base/host"
	"github.com/idem-llm/idem/internal/base/textfile"
)

// Progress is the state of one file's download.
type Progress struct {
	File        string
	Done, Total int64 // bytes; Done starts above 0 on a resumed file, and falls if it must start over
}

// Client resolves models. Its methods may be called from several goroutines and processes at once.
type Client struct {
	// Progress, if set, is called as bytes arrive, one file after another. A file's last call has
	// Done equal to Total. Cached files are not reported.
	Progress func(Progress)
	// Screen, if set, sees the first bytes of each file that is downloaded. Its error ends the download.
	Screen func(file string, start []byte) error

	endpoint, token, cacheDir string
	offline                   bool

	freeSpace  func(dir string) (int64, error)
	link       func(blob, name string) error
	retryDelay time.Duration // before the first retry; it grows with each one
	stallLimit time.Duration // the longest silence from a server
}

// New returns a client set up by HF_ENDPOINT, HF_TOKEN, HF_TOKEN_PATH, HF_HOME, HF_HUB_CACHE and
// HF_HUB_OFFLINE, with the defaults of huggingface_hub.
func New() *Client {
	home := cmp.Or(envPath("HF_HOME"), below(envPath("XDG_CACHE_HOME"), "huggingface"), below(userHome(), ".cache/huggingface"))
	token := os.Getenv("HF_TOKEN")
	if token == "" {
		saved, _ := textfile.ReadFile(cmp.Or(envPath("HF_TOKEN_PATH"), below(home, "token"))) // public models need none
		token = string(saved)
	}
	return &Client{
		endpoint:   strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/"),
		token:      strings.TrimSpace(token),
		cacheDir:   cmp.Or(envPath("HF_HUB_CACHE"), below(home, "hub")),
		offline:    slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(os.Getenv("HF_HUB_OFFLINE"))),
		freeSpace:  host.FreeDisk,
		link:       link,
		retryDelay: 500 * time.Millisecond,
		stallLimit: 2 * time.Minute,
	}
}

func userHome() string {
	home, _ := os.UserHomeDir() // without one, only a download fails, and says why
	return home
}

// below joins paths, but keeps an unknown folder unknown.
func below(dir, name string) string {
	if dir == "" {
		return ""
	}
	return filepath.Join(dir, name)
}

func envPath(variable string) string {
	path := os.Getenv(variable)
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		return below(userHome(), rest)
	}
	return path
}

// Resolve returns the path of a GGUF file or model folder. A path that exists is returned as it is.
// For a repository it uses the cached revision, and the network only for files that are missing.
func (c *Client) Resolve(ctx context.Context, model string) (string, error) {
	return c.locate(ctx, model, (*session).resolve)
}

// Cached is Resolve without the network. It reports whether the model is on this machine.
func (c *Client) Cached(ctx context.Context, model string) (path string, ok bool) {
	offline := *c
	offline.offline = true
	path, err := offline.Resolve(ctx, model)
	return path, err == nil
}

// Pull is Resolve, but first updates a repository to its newest revision.
func (c *Client) Pull(ctx context.Context, model string) (string, error) {
	return c.locate(ctx, model, (*session).pull)
}

func (c *Client) locate(ctx context.Context, model string, fetch func(*session, context.Context) (string, error)) (string, error) {
	if isLocal(model) {
		return model, nil
	}
	s, err := c.session(model)
	if err != nil {
		return "", err
	}
	path, err := fetch(s, ctx)
	if err != nil {
		return "", fmt.Errorf("%s: %w", model, err)
	}
	return path, nil
}

// Variants lists the sets of weights in a repository, smallest first, and downloads none. Without a
// network it falls back on what the cache knows.
func (c *Client) Variants(ctx context.Context, model string) ([]Variant, error) {
	s, err := c.session(model)
	if err != nil {
		return nil, err
	}
	files, err := s.newestFiles(ctx)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", model, err)
	}
	variants := files.variants()
	if len(variants) == 0 {
		return nil, fmt.Errorf("%s: %w", model, errNoWeights)
	}
	for i := range variants {
		variants[i].Model = Ref{s.ref.Repo, variants[i].Quant}.String()
	}
	return variants, nil
}

// session is one call's work on one repository.
type session struct {
	*Client
	ref   Ref
	cache repoCache
}

func (c *Client) session(model string) (*session, error) {
	ref, ok := ParseRef(model)
	if !ok {
		return nil, fmt.Errorf("%q is not a file, a folder, OWNER/REPO or OWNER/REPO:QUANT", model)
	}
	if c.cacheDir == "" {
		return nil, errors.New("there is no home folder for the download cache; set HF_HOME")
	}
	return &session{c, ref, newRepoCache(c.cacheDir, ref.Repo)}, nil
}

func (s *session) newestFiles(ctx context.Context) (listing, error) {
	commit, err := s.newestCommit(ctx)
	if err == nil {
		return s.list(ctx, commit)
	}
	if commit, ok := s.cache.commit(); ok && ctx.Err() == nil {
		if files, ok := s.cache.listing(commit); ok {
			return files, nil
		}
		return s.cache.scan(commit), nil
	}
	return nil, err
}

func (s *session) pull(ctx context.Context) (string, error) {
	commit, err := s.newestCommit(ctx)
	if err != nil {
		return "", err
	}
	path, err := s.fetchRevision(ctx, commit)
	if err != nil {
		return "", err
	}
	return path, s.cache.setCommit(commit)
}

func (s *session) resolve(ctx context.Context) (string, error) {
	commit, ok := s.cache.commit()
	if !ok {
		return s.pull(ctx)
	}
	if _, ok := s.cache.listing(commit); !ok {
		// Another client made this snapshot. If what it holds is a whole model, that will do.
		if path, err := s.fetchVariant(ctx, commit, s.cache.scan(commit)); err == nil {
			return path, nil
		}
	}
	path, err := s.fetchRevision(ctx, commit)
	if errors.Is(err, errNoVariant) || errors.Is(err, errNotFound) {
		err = fmt.Errorf("%w (in the cached revision; `idem pull` fetches the newest)", err)
	}
	return path, err
}

// fetchRevision keeps the commit's listing, so that later calls choose the same files without a network.
func (s *session) fetchRevision(ctx context.Context, commit string) (string, error) {
	files, ok := s.cache.listing(commit)
	if !ok {
		var err error
		if files, err = s.list(ctx, commit); err != nil {
			return "", err
		}
		// A listing with hidden checksums would be of no use once access is granted.
		if !slices.ContainsFunc(files, func(f file) bool { return !isChecksum(f.Checksum) }) {
			if err := s.cache.saveListing(commit, files); err != nil {
				return "", err
			}
		}
	}
	return s.fetchVariant(ctx, commit, files)
}

// fetchVariant completes the snapshot for the weights that were asked for, and returns their path.
func (s *session) fetchVariant(ctx context.Context, commit string, files listing) (string, error) {
	variant, err := choose(files.variants(), s.ref.Quant)
	if err != nil {
		return "", err
	}
	if variant.Quant != "" {
		return s.cache.snapshot(commit, variant.files[0].Path), s.fetch(ctx, commit, variant.files)
	}
	needed, err := files.folderFiles(func(index file) ([]byte, error) {
		if err := s.fetch(ctx, commit, listing{index}); err != nil {
			return nil, err
		}
		return textfile.ReadFile(s.cache.snapshot(commit, index.Path))
	})
	if err != nil {
		return "", err
	}
	return s.cache.snapshot(commit, ""), s.fetch(ctx, commit, needed)
}
