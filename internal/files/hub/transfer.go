package hub

import (
	"bufio"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/idem-llm/idem/internal/base/textfile"
)

const (
	screenedBytes = 256 << 10
	// noticeBytes is more than a proxy's notice holds.
	noticeBytes = 64 << 10
)

var (
	errCorrupt    = errors.New("the download does not match its checksum; try again")
	errNotTheFile = errors.New("the server sent a page that is not the file; check any proxy, or the network's sign-in")
)

// refusal is an error of Client.Screen.
type refusal struct{ error }

func newHash(f file) hash.Hash {
	if len(f.Checksum) == hex.EncodedLen(sha256.Size) {
		return sha256.New()
	}
	h := sha1.New()
	h.Write(fmt.Appendf(nil, "blob %d\x00", f.Size))
	return h
}

func (f file) matches(h hash.Hash) bool { return hex.EncodeToString(h.Sum(nil)) == f.Checksum }

// hashAll reads in steps, because gigabytes take long enough for someone to interrupt.
func hashAll(ctx context.Context, h hash.Hash, r io.Reader) (size int64, _ error) {
	const step = 64 << 20
	for ctx.Err() == nil {
		n, err := io.Copy(h, io.LimitReader(r, step))
		size += n
		if err != nil || n < step {
			return size, err
		}
	}
	return size, ctx.Err()
}

// transfer is a partial file, of which hash has seen all done bytes. It only ever grows.
type transfer struct {
	session *session
	file    file
	out     *os.File
	hash    hash.Hash
	done    int64
}

func (t *transfer) run(ctx context.Context, address string) (err error) {
	if t.done, err = hashAll(ctx, t.hash, t.out); err != nil {
		return err
	}
	err = t.session.retry(ctx, func() (bool, error) {
		before := t.done
		if before >= t.file.Size {
			return false, nil
		}
		err := t.request(ctx, address)
		return t.done > before, err
	})
	if err != nil {
		return err
	}
	if t.done != t.file.Size || !t.file.matches(t.hash) {
		return errCorrupt
	}
	return t.out.Sync()
}

func (t *transfer) request(ctx context.Context, address string) error {
	// The hub's storage sends its largest files only by range, so even the first request names one.
	response, err := t.session.get(ctx, address, fmt.Sprintf("bytes=%d-", t.done))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := t.remainder(response)
	if err != nil {
		return err
	}
	t.session.report(t.file, t.done)
	if _, err := io.CopyBuffer(t, io.LimitReader(body, t.file.Size-t.done), make([]byte, 1<<20)); err != nil {
		return err
	}
	if t.done < t.file.Size {
		return transient{error: fmt.Errorf("the server sent only %d of %d bytes", t.done, t.file.Size)}
	}
	return nil
}

// remainder returns the bytes of a response that follow those that are here.
func (t *transfer) remainder(response *http.Response) (io.Reader, error) {
	if response.StatusCode == http.StatusPartialContent {
		if !strings.HasPrefix(response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", t.done)) {
			return nil, errors.New("the server sent another range than was asked for")
		}
		return response.Body, nil
	}
	// Status 200 comes from a server that ignores ranges, but also from a proxy that answers in its place.
	body := bufio.NewReaderSize(response.Body, noticeBytes)
	if response.ContentLength < 0 {
		start, err := body.Peek(int(min(t.file.Size, noticeBytes)))
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		if err != nil || textfile.Diagnose(start) != nil {
			return nil, transient{error: errNotTheFile}
		}
	} else if response.ContentLength != t.file.Size {
		return nil, transient{error: errNotTheFile}
	}
	_, err := io.CopyN(io.Discard, body, t.done)
	if errors.Is(err, io.EOF) {
		err = transient{error: errNotTheFile}
	}
	return body, err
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
		t.session.report(t.file, t.done)
	}
	return n, err
}

func (t *transfer) screen(size int64) error {
	if t.session.Screen == nil {
		return nil
	}
	start := make([]byte, size)
	if _, err := t.out.ReadAt(start, 0); err != nil {
		return err
	}
	if err := t.session.Screen(t.file.Path, start); err != nil {
		return refusal{err}
	}
	return nil
}
