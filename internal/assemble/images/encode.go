package images

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/idem-llm/idem/internal/base/picture"
	"github.com/idem-llm/idem/internal/base/quota"
	"github.com/idem-llm/idem/internal/engine"
	"github.com/idem-llm/idem/internal/model/vision"
)

// Place returns an image as the engine takes it. With noCache, its rows are neither looked up nor remembered.
func (r *Reader) Place(image *Image, start, end int, salt string, noCache bool) engine.Image {
	digest := hashOf(r.opts.Digest, string(image.file.pixels[:]))
	key, grid := hashOf(salt, string(digest[:])), image.layout.Grid
	cache, limit := &r.rows, r.opts.RowsBytes
	if noCache {
		cache, limit = new(rowsCache), 0
	}
	encode := func(ctx context.Context, interleave engine.Interleave) ([][]float32, func(), error) {
		account, bytes := quota.From(ctx), int64(image.Tokens())*int64(4*r.opts.Tower.RowWidth()+sliceBytes)
		rows, known := cache.Get(key)
		if !known {
			select {
			case r.turn <- struct{}{}:
				defer func() { <-r.turn }()
			case <-ctx.Done():
				return nil, nil, ctx.Err()
			}
			rows, known = cache.Get(key) // whoever had the turn may have had the same image
		}
		if err := account.Take(ctx, bytes); err != nil {
			return nil, nil, err
		}
		release := func() { account.Give(bytes) }
		if known {
			return rows, release, nil
		}
		rows, err := r.encode(ctx, image, interleave)
		if err != nil {
			release()
			return nil, nil, err
		}
		cache.Put(key, rows, bytes, limit)
		return rows, release, nil
	}
	return engine.Image{
		Start: start, End: end, Pad: r.opts.Tower.PadToken, Rows: grid.Rows, Columns: grid.Columns, Digest: digest, Encode: encode,
	}
}

const sliceBytes = 24

func (r *Reader) encode(ctx context.Context, image *Image, interleave engine.Interleave) ([][]float32, error) {
	if r.program == nil {
		program, err := r.opts.Compile()
		if err != nil {
			return nil, fmt.Errorf("loading the vision tower: %w", cmp.Or(r.opts.Tower.Check(), err))
		}
		r.program = program
	}
	pixels, release, err := r.decode(ctx, image.data)
	if err != nil {
		return nil, err
	}
	defer release()
	account, bytes := quota.From(ctx), cutBytes(image.file.size, image.layout)
	if err := account.Take(ctx, bytes); err != nil {
		return nil, err
	}
	defer account.Give(bytes)

	rows := make([][]float32, 0, image.Tokens())
	for tile := range image.layout.Cut(pixels) {
		encoding, err := r.opts.Tower.Encode(r.program, image.layout.Tile, tile.Pix)
		if err != nil {
			return nil, err
		}
		err = interleave(ctx, func() (bool, error) {
			all, err := encoding.Step()
			rows = slices.AppendSeq(rows, slices.Chunk(all, r.opts.Tower.RowWidth()))
			return all != nil, err
		})
		encoding.Close()
		// Rows from weights that have changed must not be cached under the digest of the old ones.
		if err := cmp.Or(r.opts.Tower.Check(), err); err != nil {
			return nil, err
		}
	}
	return rows, nil
}

// cutBytes bounds what Layout.Cut allocates.
func cutBytes(from vision.Size, l vision.Layout) (bytes int64) {
	sizes := l.Resizes
	if l.Overview {
		sizes, bytes = append(slices.Clip(sizes), l.Tile), vision.Channels*int64(l.Tiles()*l.Tile.Width*l.Tile.Height)
	}
	for _, to := range sizes {
		bytes, from = bytes+picture.ResizeBytes(from.Width, from.Height, to.Width, to.Height), to
	}
	return bytes
}
