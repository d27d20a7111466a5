package vision

import (
	"fmt"
	"slices"

	"github.com/idem-llm/idem/internal/backend"
)

// Encoding takes one tile through a tower, a short pass at a time. A program serves one Encoding at a time.
// The rows do not depend on the length of the passes.
type Encoding struct {
	tower   *Tower
	program backend.Program
	pixels  []byte
	grid    backend.Grid // of the patches

	stage, done int       // the stage at hand, and its rows so far
	x           []float32 // the patches' rows between layers
	rows        []float32 // the tokens'
	pages       []int     // that are reserved
	tokens      []int32   // zeros, which give a run its length
	inputs      [2][]float32
	outputs     backend.Outputs
}

// Encode begins a tile of a size that Layout gave. Its pixels are rows of RGB, which must stay as they are.
// The program is the tower's plan, compiled with its Limits.
func (t *Tower) Encode(program backend.Program, size Size, pixels []byte) (*Encoding, error) {
	side, grid := t.Patch*t.Merge, backend.Grid{Rows: size.Height / t.Patch, Columns: size.Width / t.Patch}
	if min(size.Width, size.Height) < 1 || size.Width%side != 0 || size.Height%side != 0 || grid.Rows > t.mostPatches()/grid.Columns ||
		len(pixels) != Channels*size.Width*size.Height {
		return nil, fmt.Errorf("the tower takes no tile of %d×%d pixels in %d bytes", size.Width, size.Height, len(pixels))
	}
	return &Encoding{tower: t, program: program, pixels: pixels, grid: grid, tokens: make([]int32, program.Limits().Rows)}, nil
}

func (e *Encoding) patches() int { return e.grid.Rows * e.grid.Columns }

// Step runs one pass. After the last it returns the tile's rows, end to end, and has released the program's
// pages. After backend.ErrNoMemory it may be called again.
func (e *Encoding) Step() (rows []float32, err error) {
	t := e.tower
	for len(e.pages)*backend.PageTokens < e.patches() {
		if err := e.program.Reserve(backend.Ref{Kind: backend.Page, N: len(e.pages)}); err != nil {
			return nil, err
		}
		e.pages = append(e.pages, len(e.pages))
	}
	if e.stage > 2*t.Layers {
		return e.merge()
	}
	from, to := e.done, min(e.done+len(e.tokens), e.patches())
	batch := backend.Batch{Entry: embedEntry, Inputs: e.inputs[:]}
	if e.stage == 0 {
		e.x = slices.Grow(e.x, e.patches()*t.Width-len(e.x))[:e.patches()*t.Width]
		e.embed(from, to)
	} else {
		run := backend.Run{Tokens: e.tokens[:to-from], Start: from, Pages: e.pages, Grids: []backend.Grid{e.grid}, Length: e.patches()}
		batch = backend.Batch{Entry: storeEntry(e.stage / 2), Runs: []backend.Run{run}, Inputs: [][]float32{e.x[from*t.Width : to*t.Width]}}
		if e.stage%2 == 0 {
			batch.Entry = attendEntry(e.stage/2 - 1)
		}
	}
	if err := e.program.Run(&batch, &e.outputs); err != nil {
		return nil, err
	}
	for _, result := range e.outputs.Results {
		for i, row := range result {
			copy(e.x[(from+i)*t.Width:], row)
		}
	}
	e.done = to
	if to == e.patches() {
		e.stage, e.done = e.stage+1, 0
	}
	return nil, nil
}

// embed makes the inputs of some patches: their pixels, and their rows of the table of positions.
func (e *Encoding) embed(from, to int) {
	t := e.tower
	var levels [Channels][256]float32
	for c := range levels {
		for i := range levels[c] {
			levels[c][i] = (float32(float64(i)*(1.0/255)) - t.Mean[c]) / t.Deviation[c]
		}
	}
	pixels, positions := slices.Grow(e.inputs[0][:0], (to-from)*Channels*t.Patch*t.Patch), slices.Grow(e.inputs[1][:0], (to-from)*t.Width)
	for patch := from; patch < to; patch++ {
		row, column := patch/e.grid.Columns, patch%e.grid.Columns
		for c := range Channels {
			for y := range t.Patch {
				line := e.pixels[((row*t.Patch+y)*e.grid.Columns+column)*t.Patch*Channels:]
				for x := range t.Patch {
					pixels = append(pixels, levels[c][line[x*Channels+c]])
				}
			}
		}
		top, bottom, down := between(row, e.grid.Rows, t.Side)
		left, right, across := between(column, e.grid.Columns, t.Side)
		for i := range t.Width {
			at := func(y, x int) float32 { return t.Positions[(y*t.Side+x)*t.Width+i] }
			positions = append(positions, blend(blend(at(top, left), at(top, right), across), blend(at(bottom, left), at(bottom, right), across), down))
		}
	}
	e.inputs = [2][]float32{pixels, positions}
}

// between locates the ith of n points that span a table's side: its two neighbours, and the share of the second.
func between(i, n, side int) (low, high int, share float32) {
	steps := max(n-1, 1)
	low = i * (side - 1) / steps
	return low, min(low+1, side-1), float32(i*(side-1)%steps) / float32(steps)
}

func blend(a, b, share float32) float32 { return float32(a*(1-share)) + float32(b*share) }

// merge joins the patches of some tokens, row by row, and projects them.
func (e *Encoding) merge() ([]float32, error) {
	t := e.tower
	tokens, columns := e.patches()/(t.Merge*t.Merge), e.grid.Columns/t.Merge
	to := min(e.done+max(len(e.tokens)/(t.Merge*t.Merge), 1), tokens)
	joined := e.inputs[1][:0]
	for token := e.done; token < to; token++ {
		for y := range t.Merge {
			first := (token/columns*t.Merge+y)*e.grid.Columns + token%columns*t.Merge
			joined = append(joined, e.x[first*t.Width:(first+t.Merge)*t.Width]...)
		}
	}
	e.inputs[1] = joined
	if err := e.program.Run(&backend.Batch{Entry: mergeEntry, Inputs: e.inputs[1:]}, &e.outputs); err != nil {
		return nil, err
	}
	e.rows = slices.Grow(e.rows, tokens*t.RowWidth()-len(e.rows))
	for _, row := range e.outputs.Results[0] {
		e.rows = append(e.rows, row...)
	}
	e.done = to
	if to < tokens {
		return nil, nil
	}
	e.Close()
	return e.rows, nil
}

// Close releases the program's pages, for an encoding that is given up.
func (e *Encoding) Close() {
	for _, page := range e.pages {
		e.program.Release(backend.Ref{Kind: backend.Page, N: page})
	}
	e.pages = nil
}
