package engine

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/idem-llm/idem/internal/backend"
)

// Image is a part of a prompt in which each Pad token stands for a row from a vision tower.
type Image struct {
	// Start is at a marker before the first Pad, and End follows the last.
	Start, End int
	Pad        int32
	// Rows and Columns are those of the pads, which then lie together, if the model gives them positions in
	// two dimensions. Otherwise they are 0.
	Rows, Columns int
	Digest        [sha256.Size]byte // of all that the rows depend on
	// Encode returns a row for each Pad, and a function to call once they are of no more use. It runs on a
	// goroutine of its own, and only if the cache lacks the image's state.
	Encode func(context.Context, Interleave) (rows [][]float32, release func(), err error)
}

func (r *Request) validateImages() error {
	end := 0
	for i, image := range r.Images {
		valid := end <= image.Start && image.Start+1 < image.End && image.End <= len(r.Prompt)
		if !valid || r.Prompt[image.Start] == image.Pad || r.Prompt[image.End-1] != image.Pad {
			return fmt.Errorf("%w: image %d does not lie at its tokens", ErrInvalid, i)
		}
		end = image.End
	}
	return nil
}

// imageState is what a sequence has of its images. It holds the rows of one at a time.
type imageState struct {
	grids []backend.Grid
	keyed []int32   // see keys
	next  *encoding // of the first image that has not been computed to its end, or nil
}

// encoding is a call of Image.Encode.
type encoding struct {
	image *Image
	rows  [][]float32 // one for each token of the image, empty for a marker; nil until it has returned
	err   error
	drop  func() // cancels the call, or releases its rows
}

func gridsOf(images []Image) (grids []backend.Grid) {
	for _, image := range images {
		if image.Rows > 0 {
			grids = append(grids, backend.Grid{Start: image.End - image.Rows*image.Columns, Rows: image.Rows, Columns: image.Columns})
		}
	}
	return grids
}

// keys returns the tokens as the cache knows them. An image's are negative, like no token, and each has 31
// bits of a hash of the image. They begin at its marker, so that even its first row's state lies behind 62.
func (s *sequence) keys() []int32 {
	if len(s.Images) == 0 {
		return s.tokens
	}
	fresh := s.keyed == nil
	s.keyed = append(s.keyed, s.tokens[len(s.keyed):]...)
	if fresh {
		for i := range s.Images {
			s.Images[i].key(s.keyed)
		}
	}
	return s.keyed
}

func (image *Image) key(tokens []int32) {
	const wordBytes = 4
	tokens = tokens[image.Start:image.End]
	seed, _ := binary.Append(slices.Clone(image.Digest[:]), binary.LittleEndian, tokens) // which fails only for other types
	hash := sha256.Sum256(seed)
	for words := range slices.Chunk(tokens, len(hash)/wordBytes) {
		for i := range words {
			words[i] = int32(binary.LittleEndian.Uint32(hash[wordBytes*i:]) | 1<<31)
		}
		hash = sha256.Sum256(hash[:])
	}
}

// imageAfter returns the first image that ends after a position, or nil.
func (s *sequence) imageAfter(position int) *Image {
	i, _ := slices.BinarySearchFunc(s.Images, position+1, func(image Image, end int) int { return image.End - end })
	if i == len(s.Images) {
		return nil
	}
	return &s.Images[i]
}

// computable returns how far a sequence can get with the rows that it has.
func (s *sequence) computable() int {
	image := s.imageAfter(s.pos)
	if image != nil && s.next != nil && s.next.image == image && s.next.rows != nil {
		image = s.imageAfter(image.End)
	}
	if image == nil {
		return len(s.tokens)
	}
	return max(image.Start, s.pos)
}

// encodeImages has each running sequence's next image encoded, while the text before it is computed.
func (e *Engine) encodeImages() {
	for _, s := range e.running {
		image := s.imageAfter(s.pos)
		if s.next != nil && s.next.image != image {
			s.dropEncoding()
		}
		if s.next == nil && image != nil {
			e.encode(s, image)
		}
	}
}

func (e *Engine) encode(s *sequence, image *Image) {
	ctx, cancel := context.WithCancel(s.ctx)
	job := &encoding{image: image, drop: cancel}
	s.next = job
	e.interleaver.users++
	go func() {
		rows, release, err := e.callEncode(ctx, image, s.Prompt[image.Start:image.End])
		e.postAwaited(func() {
			e.interleaver.users--
			if err != nil {
				e.watch(err)
				e.sound() // a changed file fails the engine, and not only this request
			}
			cancel()
			if release != nil {
				job.drop = release
			}
			job.rows, job.err = rows, err
			if s.next != job {
				job.drop()
			}
		})
	}()
}

// callEncode returns an element for each of the image's tokens.
func (e *Engine) callEncode(ctx context.Context, image *Image, tokens []int32) (ready [][]float32, release func(), err error) {
	defer e.contain(&err)
	rows, release, err := image.Encode(ctx, e.interleave)
	if err != nil {
		return nil, nil, err
	}
	spread, pads := make([][]float32, len(tokens)), 0
	for i, token := range tokens {
		if token == image.Pad {
			spread[i], pads = rows[pads], pads+1
		}
	}
	if pads != len(rows) {
		return nil, release, fmt.Errorf("internal error: an image has %d rows for %d tokens", len(rows), pads)
	}
	return spread, release, nil
}

func (s *sequence) dropEncoding() {
	if s.next != nil {
		s.next.drop()
		s.next = nil
	}
}

// ready appends to the pass the rows that replace a run's embeddings, and returns them, or nil if there are none.
func (p *pass) ready(s *sequence, start, end int) [][]float32 {
	job := s.next
	if job == nil || end <= job.image.Start {
		return nil
	}
	first := len(p.readyRows)
	p.readyRows = append(p.readyRows, make([][]float32, end-start)...)
	from := max(start, job.image.Start)
	copy(p.readyRows[first+from-start:], job.rows[from-job.image.Start:])
	return p.readyRows[first:]
}
