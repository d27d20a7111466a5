// Command tower times a model's vision tower on the CPU, and gives its share of the machine's peak.
//
//	tower [-quantize TYPE] [-threads N] [-rows N] [-side PIXELS] [-rounds N] [-cpuprofile FILE] MODEL
//
// The limit is the time that a tile's multiply-adds take at the peak rate for their type: int8 for quantised
// matrices, and float32 for the others and for attention.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/cpu"
	"github.com/idem-llm/idem/internal/files/hub"
	"github.com/idem-llm/idem/internal/model"
	"github.com/idem-llm/idem/internal/model/vision"
	"github.com/idem-llm/idem/tools/internal/probe"
)

var (
	quantize = flag.String("quantize", "", "as for idem")
	threads  = flag.Int("threads", runtime.GOMAXPROCS(0), "")
	rows     = flag.Int("rows", 256, "patches in a pass")
	side     = flag.Int("side", 512, "of a square image, one tile of which is timed")
	rounds   = flag.Int("rounds", 5, "")
	profile  = flag.String("cpuprofile", "", "write one to this `FILE`")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "tower:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	if flag.NArg() != 1 || *rounds < 1 {
		return errors.New("name one model, and at least one round")
	}
	path, err := hub.New().Resolve(context.Background(), flag.Arg(0))
	if err != nil {
		return err
	}
	m, err := model.Open(path, model.Options{Quantize: *quantize})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.Close()) }()
	tower, err := m.OpenTower()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, tower.Close()) }()
	executor, err := cpu.New(cpu.Options{Threads: *threads})
	if err != nil {
		return err
	}
	program, err := executor.Compile(tower.Plan, tower.Limits(*rows))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, program.Close()) }()
	if *profile != "" {
		file, err := os.Create(*profile)
		if err != nil {
			return err
		}
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	return measure(tower, program)
}

func measure(tower *model.Tower, program backend.Program) error {
	layout, err := tower.Layout(vision.Size{Width: *side, Height: *side})
	if err != nil {
		return err
	}
	machine, err := probe.NewMachine("", *threads)
	if err != nil {
		return err
	}
	defer machine.Close()
	pixels := make([]byte, vision.Channels*layout.Tile.Width*layout.Tile.Height)
	_, _ = rand.NewChaCha8([32]byte{}).Read(pixels) // which cannot fail
	ints, floats := products(tower, layout.TileTokens)
	fmt.Printf("a tile of %d×%d takes %.1f G int8 and %.1f G float multiply-adds\n", layout.Tile.Width, layout.Tile.Height, ints/1e9, floats/1e9)
	var shares []float64
	for range *rounds {
		limit, start := ints/machine.Int8Peak()+floats/machine.FloatPeak(), time.Now()
		longest, err := encode(tower, program, layout.Tile, pixels)
		if err != nil {
			return err
		}
		took := time.Since(start).Seconds()
		shares = append(shares, limit/took)
		fmt.Printf("%.3f s, limit %.3f s, longest pass %v\n", took, limit, longest.Round(time.Millisecond))
	}
	slices.Sort(shares)
	fmt.Printf("median share of the peak: %.0f%%\n", 100*shares[len(shares)/2])
	return nil
}

func encode(tower *model.Tower, program backend.Program, size vision.Size, pixels []byte) (longest time.Duration, err error) {
	e, err := tower.Encode(program, size, pixels)
	for done := []float32(nil); done == nil && err == nil; {
		start := time.Now()
		done, err = e.Step()
		longest = max(longest, time.Since(start))
	}
	return longest, err
}

// products counts the multiply-adds of a tile of so many tokens.
func products(tower *model.Tower, tokens int) (ints, floats float64) {
	patches := float64(tokens * tower.Merge * tower.Merge)
	for i, entry := range tower.Plan.Entries {
		count := patches
		if i == len(tower.Plan.Entries)-1 { // which merges them
			count = float64(tokens)
		}
		for _, op := range entry.Ops {
			switch op := op.(type) {
			case backend.Attention:
				floats += 2 * patches * patches * float64(op.Heads*op.HeadDim)
			case backend.Linear:
				if n := count * float64(op.Weight.Rows*op.Weight.Cols); op.Weight.Type.IsFloat() {
					floats += n
				} else {
					ints += n
				}
			}
		}
	}
	return ints, floats
}
