package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
)

const (
	prefill     = "prefill"
	decode      = "decoding"
	batchDecode = "decoding, 8 sequences"
	deepPrefill = "prefill, 16,000 deep"
	deepDecode  = "decoding, 16,000 deep"
)

var measureOrder = []string{prefill, decode, batchDecode, deepPrefill, deepDecode}

type key struct {
	Model, ISA string
	Threads    int
	Measure    string
}

// row holds a sample of everything from each round.
type row struct {
	key
	Speeds                                map[string][]float64 // by engine
	Limit, Int8Peak, FloatPeak, Bandwidth []float64
}

type results []*row

func loadResults(path string) (all results, err error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, &all); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return all, nil
}

func (all results) save(path string) error {
	text, err := json.Marshal(all)
	if err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o644)
}

func (all *results) row(k key) *row {
	for _, r := range *all {
		if r.key == k {
			return r
		}
	}
	*all = append(*all, &row{key: k, Speeds: map[string][]float64{}})
	return (*all)[len(*all)-1]
}

// merge replaces the rows that were measured again.
func (all *results) merge(measured results) {
	for _, r := range measured {
		*all.row(r.key) = *r
	}
	slices.SortStableFunc(*all, func(a, b *row) int {
		return slices.Index(measureOrder, a.Measure) - slices.Index(measureOrder, b.Measure)
	})
}

func median(x []float64) float64 {
	x = slices.Sorted(slices.Values(x))
	return (x[(len(x)-1)/2] + x[len(x)/2]) / 2
}

// rival names the peer with the highest median, or nothing if there is no peer.
func (r *row) rival() (name string) {
	for _, peer := range slices.Sorted(maps.Keys(r.Speeds)) {
		if peer != ours && (name == "" || median(r.Speeds[peer]) > median(r.Speeds[name])) {
			name = peer
		}
	}
	return name
}

// over divides each of our samples by another from the same round.
func (r *row) over(others []float64) []float64 {
	ratios := make([]float64, len(others))
	for i, other := range others {
		ratios[i] = r.Speeds[ours][i] / other
	}
	return ratios
}

func spread(x []float64, format string, scale float64) string {
	if len(x) == 0 {
		return ""
	}
	return fmt.Sprintf(format+" ("+format+"–"+format+")", scale*median(x), scale*slices.Min(x), scale*slices.Max(x))
}

// table is Markdown. Each cell is a median and a range.
func (all results) table() string {
	var b strings.Builder
	b.WriteString("| Measure | Model | Set, threads | idem, tokens/s | Fastest peer, tokens/s | Ratio | Share of limit |\n")
	b.WriteString("| --- | --- | --- | --- | --- | --- | --- |\n")
	machines := map[string]*row{}
	for _, r := range all {
		setting, peer := fmt.Sprint(r.ISA, ", ", r.Threads), r.Speeds[r.rival()]
		format := "%.0f"
		if median(r.Speeds[ours]) < 100 {
			format = "%.1f"
		}
		fmt.Fprintf(&b, "| %s | %s | %s | %s | %s %s | %s | %.0f%% |\n", r.Measure, r.Model, setting,
			spread(r.Speeds[ours], format, 1), spread(peer, format, 1), r.rival(), spread(r.over(peer), "%.2f", 1), 100*median(r.over(r.Limit)))
		if machines[setting] == nil {
			machines[setting] = &row{}
		}
		m := machines[setting]
		m.Int8Peak, m.FloatPeak = append(m.Int8Peak, r.Int8Peak...), append(m.FloatPeak, r.FloatPeak...)
		m.Bandwidth = append(m.Bandwidth, r.Bandwidth...)
	}
	b.WriteString("\n| Set, threads | int8, G multiply-adds/s | float32, G multiply-adds/s | Reading, GB/s |\n| --- | --- | --- | --- |\n")
	for _, setting := range slices.Sorted(maps.Keys(machines)) {
		m := machines[setting]
		fmt.Fprintf(&b, "| %s | %s | %s | %s |\n", setting,
			spread(m.Int8Peak, "%.0f", 1e-9), spread(m.FloatPeak, "%.0f", 1e-9), spread(m.Bandwidth, "%.0f", 1e-9))
	}
	return b.String()
}
