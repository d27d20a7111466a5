package engine

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

// In these tests a marker with pads after it is an image.
const marker, pad = 4, 5

func imageTokens(pads int) []int32 {
	return append([]int32{marker}, slices.Repeat([]int32{pad}, pads)...)
}

// imagesIn gives each image of a prompt random rows, which follow from its size and its content.
func (s subject) imagesIn(prompt []int32, content func() int) (images []Image) {
	_, embedded := s.plan.Ops[0].Operands()
	for start, token := range prompt {
		pads := 0
		for token == marker && start+1+pads < len(prompt) && prompt[start+1+pads] == pad {
			pads++
		}
		if pads == 0 {
			continue
		}
		image := Image{Start: start, End: start + 1 + pads, Pad: pad, Rows: 2 - pads%2, Digest: sha256.Sum256(fmt.Append(nil, pads, content()))}
		image.Columns = pads / image.Rows
		image.Encode = func(ctx context.Context, interleave Interleave) (rows [][]float32, release func(), err error) {
			random := rand.New(rand.NewChaCha8(image.Digest))
			err = interleave(ctx, func() (bool, error) {
				row := make([]float32, s.plan.Widths[embedded])
				for i := range row {
					row[i] = random.Float32() - 0.5
				}
				rows = append(rows, row)
				return len(rows) == pads, nil
			})
			return rows, func() {}, err
		}
		images = append(images, image)
	}
	return images
}

// coldImages returns what a run of a whole sequence needs for its images.
func coldImages(images []Image, tokens int) (ready [][]float32, grids []backend.Grid) {
	ready = make([][]float32, tokens)
	for _, image := range images {
		rows, _, err := image.Encode(context.Background(), func(_ context.Context, step func() (bool, error)) error {
			for !must(step()) {
				continue
			}
			return nil
		})
		copy(ready[image.Start+1:], must(rows, err))
		grids = append(grids, backend.Grid{Start: image.Start + 1, Rows: image.Rows, Columns: image.Columns})
	}
	return ready, grids
}

// imageCounts counts the encodings of a test's requests.
type imageCounts struct{ begun, held atomic.Int64 }

func (c *imageCounts) request(s subject, prompt []int32, content int) Request {
	r := request(prompt, 4)
	r.Images = s.imagesIn(prompt, func() int { return content })
	for i, image := range r.Images {
		r.Images[i].Encode = func(ctx context.Context, interleave Interleave) ([][]float32, func(), error) {
			rows, _, err := image.Encode(ctx, interleave)
			c.begun.Add(1)
			c.held.Add(1)
			return rows, func() { c.held.Add(-1) }, err
		}
	}
	return r
}

func plain(n int) []int32 { return slices.Repeat([]int32{1, 2}, n)[:n] }

func TestTheCacheKnowsAnImageByItsContent(t *testing.T) {
	for _, f := range []modeltest.Fixture{modeltest.Qwen35, modeltest.Qwen3} {
		for _, start := range []int{20, backend.PageTokens - 2, backend.PageTokens - 1} {
			s, dir, counts := fixture(t, f), t.TempDir(), new(imageCounts)
			prompt := slices.Concat(plain(start), imageTokens(70), plain(5), imageTokens(6), plain(9))
			r := newRig(t, s, setup{dir: dir})
			twins := r.together(counts.request(s, prompt, 0), counts.request(s, prompt, 0))
			expect(t, "encodings for two requests at once", counts.begun.Load(), 2)

			other := r.askAll(new(imageCounts).request(s, prompt, 1))[0]
			typed := r.ask(prompt)
			if max(other.Cached, typed.Cached) > start || other.Digest == twins[0].Digest || typed.Digest == twins[0].Digest {
				t.Errorf("%s: another image reused %d tokens and typed pads %d, of %d before the image", f, other.Cached, typed.Cached, start)
			}

			r.close()
			r = newRig(t, s, setup{dir: dir})
			next := r.together(counts.request(s, twins[1].history(1), 0))[0]
			expect(t, "encodings after a restart", counts.begun.Load(), 2)
			expect(t, "rows that are still held", counts.held.Load(), 0)
			r.ask(next.request.Prompt) // typed pads must not find what was read from disk
			if err := errors.Join(next.err, s.judge(next), s.judge(twins[1])); err != nil || next.Cached < len(prompt) {
				t.Errorf("%s: the next turn reused %d tokens: %v", f, next.Cached, err)
			}
		}
	}
}

func TestAnImageHoldsUpOnlyItsOwnRequest(t *testing.T) {
	s := fixture(t, modeltest.Qwen35)
	r := newRig(t, s, setup{})
	withTower := func(step func() (bool, error)) Request {
		request := new(imageCounts).request(s, slices.Concat(plain(3), imageTokens(4), plain(3)), 0)
		request.Images[0].Encode = func(ctx context.Context, interleave Interleave) ([][]float32, func(), error) {
			return nil, func() {}, interleave(ctx, step)
		}
		return request
	}
	var steps atomic.Int64
	endless := withTower(func() (bool, error) { return steps.Add(1) < 0, nil })
	ctx, cancel := context.WithCancel(t.Context())
	stream := must(r.Submit(ctx, endless))
	r.await(func(Stats) bool { return steps.Load() > 0 })
	r.ask(plain(100))
	cancel()
	expect(t, "a cancelled image", collect(endless, stream).err, context.Canceled)

	for name, step := range map[string]func() (bool, error){
		"an error": func() (bool, error) { return false, errGremlin },
		"a panic":  func() (bool, error) { panic("in the tower") },
		"no rows":  func() (bool, error) { return true, nil },
	} {
		answers := r.together(withTower(step), request(plain(50), 4))
		expect(t, name, answers[0].Finish, FinishError)
		expect(t, "beside "+name, errors.Join(answers[1].err, s.judge(answers[1])), nil)
	}

	stream = must(r.Submit(t.Context(), endless))
	r.close()
	expect(t, "an image at closing", collect(endless, stream).err, ErrClosed)
}
