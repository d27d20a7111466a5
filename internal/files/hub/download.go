package hub

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/idem-llm/idem/internal/base/host"
)

var errCorrupt = errors.New("the download does not match its checksum; try again")

const screenedBytes = 256 << 10

// refusal is an error of Client.Screen.
type refusal struct{ error }

// fetch makes sure that files are in a commit's snapshot. It writes nothing if they all are.
func (s *session) fetch(ctx context.Context, commit string, files listing) error {
	var missing listing
	var toDownload int64
	for _, f := range files {
		if sizeOf(s.cache.snapshot(commit, f.Path)) == f.Size {
			continue
		}
		if !isChecksum(f.Checksum) {
			return fmt.Errorf("the hub gives no checksum for %s; if the repository is gated, ask for access and set HF_TOKEN", f.Path)
		}
		missing = append(missing, f)
		if sizeOf(s.cache.blob(f)) != f.Size {
			if s.offline {
				return fmt.Errorf("%s: %w", f.Path, errOffline)
			}
			toDownload += f.Size - min(max(sizeOf(s.cache.partial(f)), 0), f.Size)
		}
	}
	if err := s.checkSpace(toDownload); err != nil {
		return err
	}
	for _, f := range missing {
		if err := s.fetchBlob(ctx, commit, f); err != nil {
			return fmt.Errorf("%s: %w", f.Path, err)
		}
		if err := s.cache.place(commit, f, s.link); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) checkSpace(needed int64) error {
	if needed == 0 {
		return nil
	}
	if err := os.MkdirAll(s.cache.dir, 0o777); err != nil {
		return err
	}
	// A file system that cannot tell its free space is no reason to refuse.
	if free, err := s.freeSpace(s.cache.dir); err == nil && free < needed {
		return fmt.Errorf("the download needs %s, but %s has %s free; make room or set HF_HUB_CACHE",
			host.Size(needed), s.cacheDir, host.Size(free))
	}
	return nil
}

func (s *session) fetchBlob(ctx context.Context, commit string, f file) error {
	blob, partial := s.cache.blob(f), s.cache.partial(f)
	if sizeOf(blob) == f.Size {
		return nil
	}
	lock, err := s.cache.lock(ctx, f)
	if err != nil {
		return err
	}
	defer lock.Close()
	if sizeOf(blob) == f.Size {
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
	t := &transfer{client: s.Client, file: f, out: out, hash: newHash(f)}
	err = t.run(ctx, s.endpoint+"/"+s.ref.Repo+"/resolve/"+commit+"/"+(&url.URL{Path: f.Path}).EscapedPath())
	if closeErr := out.Close(); err == nil {
		err = closeErr
	}
	if errors.Is(err, errCorrupt) || errors.As(err, new(refusal)) {
		err = errors.Join(err, os.Remove(out.Name()))
	}
	return err
}

func newHash(f file) hash.Hash {
	if len(f.Checksum) == hex.EncodedLen(sha256.Size) {
		return sha256.New()
	}
	h := sha1.New()
	h.Write(fmt.Appendf(nil, "blob %d\x00", f.Size))
	return h
}

// transfer is a partial file, of which hash has seen all done bytes.
type transfer struct {
	client *Client
	file   file
	out    *os.File
	hash   hash.Hash
	done   int64
}

func (t *transfer) run(ctx context.Context, address string) error {
	if err := t.hashExisting(ctx); err != nil {
		return err
	}
	furthest := t.done
	err := t.client.retry(ctx, func() (bool, error) {
		if t.done >= t.file.Size {
			return false, nil
		}
		err := t.request(ctx, address)
		progressed := t.done > furthest
		furthest = max(furthest, t.done)
		return progressed, err
	})
	if err != nil {
		return err
	}
	if t.done != t.file.Size || hex.EncodeToString(t.hash.Sum(nil)) != t.file.Checksum {
		return errCorrupt
	}
	return t.out.Sync()
}

// hashExisting reads in steps, because gigabytes take long enough for someone to interrupt.
func (t *transfer) hashExisting(ctx context.Context) error {
	const step = 64 << 20
	for ctx.Err() == nil {
		n, err := io.Copy(t.hash, io.LimitReader(t.out, step))
		t.done += n
		if err != nil || n < step {
			return err
		}
	}
	return ctx.Err()
}

func (t *transfer) request(ctx context.Context, address string) error {
	response, err := t.client.get(ctx, address, t.done)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		if err := t.restart(); err != nil {
			return err
		}
	} else if !strings.HasPrefix(response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", t.done)) {
		return errors.New("the server sent another range than was asked for")
	}
	t.client.report(t.file, t.done)
	if _, err := io.CopyBuffer(t, io.LimitReader(response.Body, t.file.Size-t.done), make([]byte, 1<<20)); err != nil {
		return err
	}
	if t.done < t.file.Size {
		return transient{fmt.Errorf("the server sent only %d of %d bytes", t.done, t.file.Size)}
	}
	return nil
}

// restart empties the file, for a server that ignores ranges.
func (t *transfer) restart() error {
	t.hash, t.done = newHash(t.file), 0
	if _, err := t.out.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return t.out.Truncate(0)
}

func (t *transfer) Write(p []byte) (int, error) {
	n, err := t.out.Write(p)
	t.hash.Write(p[:n])
	before := t.done
	t.done += int64(n)
	if enough := min(t.file.Size, screenedBytes); err == nil && before < enough && t.done >= enough {
		err = t.screen(enough)
	}
	if t.done < t.file.Size { // the last report waits for the checksum
		t.client.report(t.file, t.done)
	}
	return n, err
}

func (t *transfer) screen(size int64) error {
	if t.client.Screen == nil {
		return nil
	}
	start := make([]byte, size)
	if _, err := t.out.ReadAt(start, 0); err != nil {
		return err
	}
	if err := t.client.Screen(t.file.Path, start); err != nil {
		return refusal{err}
	}
	return nil
}
