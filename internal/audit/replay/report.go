package replay

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"
)

// headerTokens bounds the end of a prompt that opens the assistant's turn. Templates may spell that
// differently once it is history, so no server can be blamed for losing it.
const headerTokens = 16

// Report is what a replay measured.
type Report struct {
	Model       string `json:"model"`
	Agents      int    `json:"agents"`
	Concurrency int    `json:"concurrency"`
	Turns       int    `json:"turns"`

	Seconds        float64 `json:"seconds"`
	TurnsPerMinute float64 `json:"turns_per_minute"`
	FirstTokenP50  float64 `json:"first_token_p50_seconds"`
	FirstTokenP90  float64 `json:"first_token_p90_seconds"`

	PromptTokens    int `json:"prompt_tokens"`
	GeneratedTokens int `json:"generated_tokens"`
	ShortAnswers    int `json:"short_answers"` // that ended before max_tokens

	Cache *Cache `json:"cache"` // nil unless the server told the cached tokens of every turn
}

// Cache is how well the server reused its work.
type Cache struct {
	CachedTokens   int `json:"cached_tokens"`
	ComputedTokens int `json:"computed_tokens"`
	// LaterTurns start with an earlier prompt of their agent. The rest of the fields are about them.
	LaterTurns int `json:"later_turns"`
	// RecomputedTokens belong to such an earlier prompt, and were computed again.
	RecomputedTokens int `json:"recomputed_tokens"`
	// FromStart counts turns that found less than a tenth of their agent's first prompt.
	FromStart      int     `json:"turns_from_start"`
	FromStartShare float64 `json:"share_from_start"`
	// LostHistory counts turns that did not find all of it. They may have found the system prompt.
	LostHistory int `json:"turns_without_history"`
}

func (r *Report) sum(outcomes []outcome, took time.Duration) {
	r.Turns, r.Seconds = len(outcomes), took.Seconds()
	r.TurnsPerMinute = float64(r.Turns) / max(took, time.Microsecond).Minutes()
	cache, reported := &Cache{}, true
	waits := make([]float64, len(outcomes))
	for i, o := range outcomes {
		waits[i], reported = o.FirstToken.Seconds(), reported && o.ReportsCache
		r.PromptTokens += o.PromptTokens
		r.GeneratedTokens += o.GeneratedTokens
		if o.GeneratedTokens < o.maxTokens {
			r.ShortAnswers++
		}
		cache.add(o)
	}
	slices.Sort(waits)
	r.FirstTokenP50, r.FirstTokenP90 = percentile(waits, 50), percentile(waits, 90)
	if reported {
		cache.FromStartShare = float64(cache.FromStart) / float64(max(cache.LaterTurns, 1))
		r.Cache = cache
	}
}

func (c *Cache) add(o outcome) {
	c.CachedTokens += o.CachedTokens
	c.ComputedTokens += o.PromptTokens - o.CachedTokens
	if o.longest == 0 {
		return
	}
	c.LaterTurns++
	c.RecomputedTokens += max(0, min(o.longest, o.PromptTokens)-o.CachedTokens)
	fromStart := o.CachedTokens*10 < o.shortest
	if fromStart {
		c.FromStart++
	}
	if fromStart || o.CachedTokens < o.shortest-headerTokens {
		c.LostHistory++
	}
}

// percentile is by nearest rank.
func percentile(sorted []float64, percent int) float64 {
	return sorted[(len(sorted)*percent+99)/100-1]
}

// Print writes the report as a table.
func (r *Report) Print(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "model\t%s\n", r.Model)
	fmt.Fprintf(table, "turns\t%d by %d agents, %d at once, in %.1f s\n", r.Turns, r.Agents, r.Concurrency, r.Seconds)
	fmt.Fprintf(table, "turns per minute\t%.1f\n", r.TurnsPerMinute)
	fmt.Fprintf(table, "first token\tp50 %.3f s, p90 %.3f s\n", r.FirstTokenP50, r.FirstTokenP90)
	fmt.Fprintf(table, "generated\t%d tokens", r.GeneratedTokens)
	if r.ShortAnswers > 0 {
		fmt.Fprintf(table, "; %d answers ended early, so another server may get other work", r.ShortAnswers)
	}
	fmt.Fprintf(table, "\nprompts\t%d tokens", r.PromptTokens)
	c := r.Cache
	if c == nil {
		fmt.Fprintln(table, "; the server does not say how many were cached")
		return table.Flush()
	}
	later := float64(max(c.LaterTurns, 1))
	fmt.Fprintf(table, ": %d cached, %d computed\n", c.CachedTokens, c.ComputedTokens)
	fmt.Fprintf(table, "recomputed\t%d tokens beyond the new ones, %.1f for each later turn\n", c.RecomputedTokens, float64(c.RecomputedTokens)/later)
	fmt.Fprintf(table, "from the start\t%d of %d later turns (%.1f%%)\n", c.FromStart, c.LaterTurns, 100*c.FromStartShare)
	fmt.Fprintf(table, "without history\t%d of %d later turns (%.1f%%)\n", c.LostHistory, c.LaterTurns, 100*float64(c.LostHistory)/later)
	return table.Flush()
}
