// Package images takes a request's images from their data to the rows that the engine needs, and remembers what
// it can so that a later turn does none of it again.
package images

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/lru"
	"github.com/idem-llm/idem/internal/base/picture"
	"github.com/idem-llm/idem/internal/base/quota"
	"github.com/idem-llm/idem/internal/model"
	"github.com/idem-llm/idem/internal/model/vision"
	"github.com/idem-llm/idem/internal/text/chat"
)

// knownFiles is how many files a Reader need not decode again. Each takes about 300 bytes.
const knownFiles = 4096

// Options configure a Reader.
type Options struct {
	Tower     *model.Tower
	Compile   func() (backend.Program, error) // called at the tower's first use, and again if it failed
	Digest    string                          // the tower's
	RowsBytes int64                           // for the rows of recent images
}

type rowsCache = lru.Cache[[sha256.Size]byte, [][]float32]

// Reader is safe for concurrent use.
type Reader struct {
	opts  Options
	files lru.Cache[[sha256.Size]byte, file]
	rows  rowsCache

	turn    chan struct{} // holds a value while an image is encoded
	program backend.Program
}

// NewReader reads no weights.
func NewReader(opts Options) *Reader {
	return &Reader{opts: opts, turn: make(chan struct{}, 1)}
}

// Close comes after the engine's.
func (r *Reader) Close() error {
	if r.program == nil {
		return nil
	}
	return r.program.Close()
}

// file is what decoding one has shown.
type file struct {
	size   vision.Size
	pixels [sha256.Size]byte
	fault  string
}

// Image is one of a request's.
type Image struct {
	chat.Image
	file   file
	data   string
	layout vision.Layout
}

// Tokens counts the image's rows.
func (i *Image) Tokens() int { return i.layout.Tokens() }

// Read identifies the image in data, as picture.File takes it. One that cannot be used has a Fault, which
// depends on the data alone. An error is that of ctx or of its quota. Requests of one salt share what is known.
func (r *Reader) Read(ctx context.Context, data, salt string) (*Image, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	key := hashOf(salt, data)
	f, known := r.files.Get(key)
	if !known {
		var err error
		f, err = r.identify(ctx, data)
		if err != nil {
			return nil, err
		}
		r.files.Put(key, f, 1, knownFiles)
	}
	image := &Image{Image: chat.Image{Fault: f.fault}, file: f, data: data}
	if f.fault == "" {
		image.layout, _ = r.opts.Tower.Layout(f.size) // decode has tried it
		image.Prompt = image.layout.Prompt
	}
	return image, nil
}

func (r *Reader) identify(ctx context.Context, data string) (file, error) {
	pixels, release, err := r.decode(ctx, data)
	if f, ok := errors.AsType[fault](err); ok {
		return file{fault: f.Error()}, nil
	}
	if err != nil {
		return file{}, err
	}
	defer release()
	return file{size: vision.Size{Width: pixels.Width, Height: pixels.Height}, pixels: pixels.Digest()}, nil
}

// fault is an error that lies in an image's data.
type fault struct{ error }

// decode charges the request's quota for the pixels, until they are released.
func (r *Reader) decode(ctx context.Context, data string) (pixels *picture.RGB, release func(), err error) {
	account, fileBytes := quota.From(ctx), picture.FileBytes(data)
	if err := account.Take(ctx, fileBytes); err != nil {
		return nil, nil, err
	}
	defer account.Give(fileBytes)
	bytes, err := picture.File(data)
	if err != nil {
		return nil, nil, fault{err}
	}
	h, err := picture.ReadHeader(bytes)
	if err != nil {
		return nil, nil, fault{err}
	}
	if _, err := r.opts.Tower.Layout(vision.Size{Width: h.Width, Height: h.Height}); err != nil {
		return nil, nil, fault{fmt.Errorf("has %d×%d pixels, and %w", h.Width, h.Height, err)}
	}
	if err := account.Take(ctx, h.PeakBytes); err != nil {
		return nil, nil, err
	}
	pixels, err = picture.Decode(bytes)
	if err != nil {
		account.Give(h.PeakBytes)
		return nil, nil, fault{err}
	}
	held := int64(len(pixels.Pix))
	account.Give(h.PeakBytes - held)
	return pixels, func() { account.Give(held) }, nil
}

func hashOf(texts ...string) (sum [sha256.Size]byte) {
	h := sha256.New()
	for _, text := range texts {
		h.Write([]byte(strconv.Itoa(len(text)) + ":"))
		_, _ = io.Copy(h, io.LimitReader(strings.NewReader(text), int64(len(text)))) // the limit keeps it from being copied whole
	}
	h.Sum(sum[:0])
	return sum
}
