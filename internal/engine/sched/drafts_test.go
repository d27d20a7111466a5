package sched

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// machines give the true time of a pass, in shapes that Costs does not share.
var machines = map[string]func(rows float64) float64{
	"bound by memory":     func(rows float64) float64 { return max(0.97+0.035*rows, 0.3+0.1375*rows) },
	"in between":          func(rows float64) float64 { return max(0.9+0.1*rows, 0.4+0.3*rows) },
	"bound by arithmetic": func(rows float64) float64 { return 0.15 + 0.85*rows },
}

// world is a text and a drafter, as chances.
type world struct {
	sequences     int
	matched       float64 // that a step has an n-gram match
	match         int
	lookup        float64 // that an n-gram token is right
	neural, price float64 // that a neural token is right; the time of a pass of that drafter, 0 if there is none
}

// speedUp simulates answers under noisy timings, and returns their rate against plain decoding.
func (w world) speedUp(machine func(float64) float64) float64 {
	random := rand.New(rand.NewPCG(1, 2))
	noisy := func(cost float64) time.Duration {
		if random.IntN(50) == 0 {
			cost *= 5
		}
		return time.Duration(cost * (0.9 + 0.2*random.Float64()) * 1e7)
	}
	d, odds := Drafting{Costs: NewCosts(8), Serial: true}, make([]Odds, w.sequences)
	guess, tokens, spent := make([]int32, 15), 0, 0.0
	came := func(chance float64, depth int) []int32 {
		right := 0
		for right < depth && random.Float64() < chance {
			right++
		}
		if right == depth && random.Float64() < chance {
			return guess[:min(right+1, len(guess))]
		}
		return append(make([]int32, right), 1)
	}
	for step := range 3000 {
		if step%300 == 0 {
			clear(odds)
		}
		offers := make([]Offer, w.sequences)
		for i := range offers {
			offers[i] = Offer{Odds: &odds[i], Match: w.match}
			if random.Float64() < w.matched {
				offers[i].MaxLookup = len(guess)
			}
			if w.price > 0 {
				offers[i].MaxNeural = len(guess)
			}
		}
		d.Choose(offers, w.sequences, 32)
		t := Timing{Committed: w.sequences}
		for _, o := range offers {
			t.Drafts += o.Depth
			if o.Neural && o.Depth > 0 {
				got := came(w.neural, o.Depth)
				o.Odds.LearnNeural(guess[:o.Depth], got)
				tokens, t.DrafterPasses = tokens+len(got), max(t.DrafterPasses, o.Depth)
				continue
			}
			got := came(w.lookup, o.Depth)
			o.Odds.LearnLookup(o.Match, guess[:o.MaxLookup], got)
			o.Odds.LearnNeural(nil, got)
			tokens += len(got)
		}
		pass, drafter := machine(float64(t.Committed+t.Drafts)), w.price*float64(t.DrafterPasses)
		t.Took, t.DrafterTook = noisy(pass), noisy(drafter)
		d.Learn(t)
		spent += pass + drafter
	}
	return float64(tokens) / spent / (float64(w.sequences) / machine(float64(w.sequences)))
}

func TestDraftingNeverLosesMuch(t *testing.T) {
	for name, w := range map[string]world{
		"prose":                 {matched: 0.25, match: 2, lookup: 0.2},
		"matches that mislead":  {matched: 0.5, match: 8},
		"a useless drafter":     {neural: 0.02, price: 0.1},
		"a middling drafter":    {neural: 0.5, price: 0.2},
		"an expensive drafter":  {neural: 0.8, price: 1},
		"matches of some worth": {matched: 1, match: 4, lookup: 0.6},
	} {
		for machineName, machine := range machines {
			for _, w.sequences = range []int{1, 8} {
				if got := w.speedUp(machine); got < 0.97 {
					t.Errorf("%s, %s, %d sequences: %.3f of plain speed", name, machineName, w.sequences, got)
				}
			}
		}
	}
}

func TestDraftingGainsWhereItCan(t *testing.T) {
	for name, c := range map[string]struct {
		world
		want float64
	}{
		"copying":              {world{sequences: 1, matched: 1, match: 64, lookup: 0.98}, 5},
		"copying, two at once": {world{sequences: 2, matched: 1, match: 64, lookup: 0.98}, 2.7},
		"a good drafter":       {world{sequences: 1, neural: 0.8, price: 0.1}, 2.1},
		"the better of two":    {world{sequences: 1, matched: 1, match: 3, lookup: 0.1, neural: 0.8, price: 0.1}, 2.1},
		"the cheaper of two":   {world{sequences: 1, matched: 1, match: 64, lookup: 0.98, neural: 0.8, price: 0.1}, 5},
	} {
		if got := c.speedUp(machines["bound by memory"]); got < c.want {
			t.Errorf("%s: %.2f times plain speed, want %.2f", name, got, c.want)
		}
	}
}

func TestChoose(t *testing.T) {
	depths := func(always bool, committed, room int, matches ...int) (got []int) {
		offers := make([]Offer, len(matches))
		for i, match := range matches {
			offers[i] = Offer{Odds: new(Odds), Match: match, MaxLookup: min(15*match, 15)}
		}
		(&Drafting{Costs: NewCosts(8), Always: always}).Choose(offers, committed, room)
		for _, o := range offers {
			got = append(got, o.Depth)
		}
		return got
	}
	if short, long := depths(false, 1, 32, 3)[0], depths(false, 1, 32, 40)[0]; short < 1 || long < 3*short {
		t.Errorf("depth %d after a short match and %d after a long one", short, long)
	}
	for name, c := range map[string]struct{ got, want []int }{
		"beside a prompt":     {depths(false, 65, 32, 40), []int{0}},
		"named, under load":   {depths(true, 65, 32, 2, 0, 40), []int{1, 0, 1}},
		"room for three rows": {depths(false, 2, 3, 2, 40), []int{0, 3}},
	} {
		if !slices.Equal(c.got, c.want) {
			t.Errorf("%s: got %v, want %v", name, c.got, c.want)
		}
	}
}
