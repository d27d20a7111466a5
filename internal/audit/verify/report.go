package verify

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

// Verdict is what an arm showed.
type Verdict string

// The verdicts.
const (
	Reference    Verdict = "reference" // the arm that the others are compared with
	Pass         Verdict = "pass"
	Fail         Verdict = "FAIL"
	Inconclusive Verdict = "inconclusive" // nothing differed, but the arm did not test what it is for
)

// Report is the outcome of a run.
type Report struct {
	Subject  string       `json:"subject"`
	Cases    int          `json:"cases"`
	Compared []string     `json:"compared"` // what the answers offered for comparison
	Arms     []Result     `json:"arms"`
	Batch    *BatchResult `json:"batch,omitempty"` // only of a model
	Notes    []string     `json:"notes"`
}

// Result is the outcome of one arm. Identical, SameText and Hits count answers.
type Result struct {
	Name         string  `json:"name"`
	Verdict      Verdict `json:"verdict"`
	Answers      int     `json:"answers"`
	Identical    int     `json:"identical"`
	SameText     int     `json:"same_text"`
	Hits         int     `json:"cache_hits"`
	PromptTokens int     `json:"prompt_tokens"`
	CachedTokens int     `json:"cached_tokens"`
	Drafted      int     `json:"draft_n"`
	Accepted     int     `json:"draft_n_accepted"`
	Seconds      float64 `json:"seconds"`
	// Detail is the first difference, or why the arm is inconclusive.
	Detail string `json:"detail,omitempty"`
}

// Err is nil only if every arm shows that the promise holds.
func (r *Report) Err() error {
	arms := map[Verdict][]string{}
	for _, arm := range r.Arms {
		arms[arm.Verdict] = append(arms[arm.Verdict], arm.Name)
	}
	if r.Batch != nil {
		arms[r.Batch.Verdict] = append(arms[r.Batch.Verdict], "the batch check")
	}
	switch {
	case arms[Fail] != nil:
		return fmt.Errorf("answers differ from the cold ones in: %s", strings.Join(arms[Fail], ", "))
	case arms[Inconclusive] != nil:
		return fmt.Errorf("no answer differed, but these arms are inconclusive: %s", strings.Join(arms[Inconclusive], ", "))
	}
	return nil
}

// Print writes the table of arms.
func (r *Report) Print(w io.Writer) error {
	var out strings.Builder
	fmt.Fprintf(&out, "%s: %d cases of %d rounds, compared by %s\n\n", r.Subject, r.Cases, rounds, strings.Join(r.Compared, ", "))
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ARM\tIDENTICAL\tSAME TEXT\tCACHE HITS\tTOKENS CACHED\tDRAFTS KEPT\tTIME\tRESULT")
	for i, arm := range r.Arms {
		of := func(n int) string { return fmt.Sprintf("%d/%d", n, arm.Answers) }
		identical, sameText, verdict := of(arm.Identical), of(arm.SameText), string(arm.Verdict)
		if i == 0 {
			identical, sameText = "-", "-"
		}
		if arm.Detail != "" {
			verdict += ": " + arm.Detail
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d%%\t%d/%d\t%.1f s\t%s\n", arm.Name, identical, sameText, of(arm.Hits),
			100*arm.CachedTokens/max(arm.PromptTokens, 1), arm.Accepted, arm.Drafted, arm.Seconds, verdict)
	}
	_ = table.Flush() // a builder takes every write
	out.WriteString("\n")
	if r.Batch != nil {
		fmt.Fprintln(&out, r.Batch)
	}
	for _, note := range r.Notes {
		fmt.Fprintln(&out, note)
	}
	if r.Err() == nil {
		out.WriteString("Every answer is identical to the cold one.\n")
	}
	_, err := io.WriteString(w, out.String())
	return err
}
