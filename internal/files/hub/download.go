package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"

	"github.com/idem-llm/idem/internal/base/host"
)

// slowCheckBytes is the size from which hashing a file takes long enough to be announced.
const slowCheckBytes = 1 << 30

// fetch makes sure that files are in a commit's snapshot. It writes nothing if they all are.
func (s *session) fetch(ctx context.Context, commit string, files listing) error {
	var missing []*target
	var toDownload int64
	for _, f := range files {
		t := &target{file: f}
		if s.holds(ctx, s.cache.snapshot(commit, f.Path), t) {
			continue
		}
		if !isChecksum(f.Checksum) {
			return fmt.Errorf("the hub gives no checksum for %s; if the repository is gated, ask for access and set HF_TOKEN", f.Path)
		}
		missing = append(missing, t)
		if !s.holds(ctx, s.cache.blob(f), t) {
			if s.offline {
				return fmt.Errorf("%s: %w", f.Path, errOffline)
			}
			toDownload += f.Size - min(max(sizeOf(s.cache.partial(f)), 0), f.Size)
		}
	}
	if err := cmp.Or(ctx.Err(), s.checkSpace(toDownload)); err != nil {
		return err
	}
	for _, t := range missing {
		if err := s.fetchBlob(ctx, commit, t); err != nil {
			return fmt.Errorf("%s: %w", t.Path, err)
		}
		if err := s.cache.place(commit, t, s.link); err != nil {
			return err
		}
	}
	return nil
}

// holds reports whether a path has a file's content. One that fails only its checksum is noted as damaged.
func (s *session) holds(ctx context.Context, path string, t *target) bool {
	f := t.file
	if !t.seemsAt(path) {
		return false
	}
	if !s.verify || !isChecksum(f.Checksum) {
		return true
	}
	if f.Size >= slowCheckBytes {
		s.notice("checking %s (%s)", f.Path, host.Size(f.Size))
	}
	if hasChecksum(ctx, path, f) {
		return true
	}
	if info, err := os.Stat(path); err == nil && ctx.Err() == nil {
		s.notice("%s is damaged, and is fetched again", f.Path)
		t.damaged = append(t.damaged, info)
	}
	return false
}

// target is a file to be fetched, and the copies of it that failed their checksum.
type target struct {
	file
	damaged []os.FileInfo
}

// seemsAt reports whether a path has the file's size, and is not known to be damaged.
func (t *target) seemsAt(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Size() == t.Size &&
		!slices.ContainsFunc(t.damaged, func(other os.FileInfo) bool { return os.SameFile(info, other) })
}

func hasChecksum(ctx context.Context, path string, f file) bool {
	content, err := os.Open(path)
	if err != nil {
		return false
	}
	defer content.Close()
	h := newHash(f)
	_, err = hashAll(ctx, h, content)
	return err == nil && f.matches(h)
}

func (s *session) checkSpace(needed int64) error {
	if needed == 0 {
		return nil
	}
	if err := s.cache.create(); err != nil {
		return err
	}
	// A file system that cannot tell its free space is no reason to refuse.
	if free, err := s.freeSpace(s.cache.dir); err == nil && free < needed {
		return fmt.Errorf("the download needs %s, but %s has %s free; make room or set HF_HUB_CACHE",
			host.Size(needed), s.cacheDir, host.Size(free))
	}
	return nil
}

// fetchBlob leaves a damaged blob in place until it has a whole one, so that no link ever dangles.
func (s *session) fetchBlob(ctx context.Context, commit string, t *target) error {
	f := t.file
	blob, partial := s.cache.blob(f), s.cache.partial(f)
	if t.seemsAt(blob) {
		return nil
	}
	lock, err := s.cache.lock(ctx, f.Checksum)
	if err != nil {
		return err
	}
	defer lock.Close()
	if t.seemsAt(blob) {
		return nil // the holder that we waited for fetched it
	}
	if err := os.MkdirAll(filepath.Dir(blob), 0o777); err != nil {
		return err
	}
	resumed := sizeOf(partial) > 0
	err = s.download(ctx, commit, f)
	if errors.Is(err, errCorrupt) && resumed {
		err = s.download(ctx, commit, f) // the old part may have been at fault
	}
	if err != nil {
		return err
	}
	if err := os.Rename(partial, blob); err != nil {
		return err
	}
	s.report(f, f.Size)
	return nil
}

func (c *Client) report(f file, done int64) {
	if c.Progress != nil {
		c.Progress(Progress{f.Path, done, f.Size})
	}
}

// download completes and verifies the partial file. It deletes one that is corrupt or refused, and keeps any other.
func (s *session) download(ctx context.Context, commit string, f file) error {
	out, err := os.OpenFile(s.cache.partial(f), os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	t := &transfer{session: s, file: f, out: out, hash: newHash(f)}
	err = t.run(ctx, s.endpoint+"/"+s.ref.Repo+"/resolve/"+commit+"/"+(&url.URL{Path: f.Path}).EscapedPath())
	if closeErr := out.Close(); err == nil {
		err = closeErr
	}
	if errors.Is(err, errCorrupt) || errors.As(err, new(refusal)) {
		err = errors.Join(err, os.Remove(out.Name()))
	}
	return err
}
