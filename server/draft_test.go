package server

import (
	"fmt"
	"strings"
	"testing"

	"github.com/idem-llm/idem"
)

func TestAcceptanceIsReported(t *testing.T) {
	s := newSite(t, Options{}, idem.Options{Draft: idem.DraftNgram})
	const text = "pack my box with five dozen liquor jugs"
	path, fields := saying(completionPath, text+"; "+text), `"prompt": "`+text+`!", "max_tokens": 200`
	reply := s.ask(path, "{"+fields+"}")
	drafted, accepted := at(reply, "timings.draft_n"), at(reply, "timings.draft_n_accepted")
	metrics := s.send("/metrics", "").body
	if fmt.Sprint(accepted) == "0" || drafted == accepted ||
		!strings.Contains(metrics, fmt.Sprintf("\nidem_draft_tokens_total{model=\"qwen35\"} %v\n", drafted)) ||
		!strings.Contains(metrics, fmt.Sprintf("\nidem_draft_tokens_accepted_total{model=\"qwen35\"} %v\n", accepted)) {
		t.Errorf("%v of %v accepted, and the metrics are\n%s", accepted, drafted, metrics)
	}
	if log := s.awaitLog("drafted="); !strings.Contains(log, fmt.Sprintf("drafted=%v accepted=%v ", drafted, accepted)) {
		t.Errorf("the log has\n%s", log)
	}
	chunks := s.chunks(path, "{"+fields+`, "stream": true}`)
	if last := chunks[len(chunks)-1]; at(last, "timings.draft_n") != drafted || at(last, "timings.draft_n_accepted") != accepted {
		t.Errorf("the warm stream ends in %v, want %v of %v accepted", last, accepted, drafted)
	}
}
