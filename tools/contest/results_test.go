package main

import (
	"encoding/xml"
	"path/filepath"
	"strings"
	"testing"
)

func TestRatiosAreByRoundAndAgainstTheFastestPeer(t *testing.T) {
	k, ones := key{"a<b", "avx2", 2, decode}, []float64{1e9, 1e9, 1e9}
	all := results{{key: k, Speeds: map[string][]float64{ours: {1}}}}
	all.merge(results{{
		key: k, Speeds: map[string][]float64{ours: {20, 60, 40}, "slow": {1, 1, 99}, "fast": {10, 40, 50}},
		Limit: []float64{40, 120, 80}, Int8Peak: ones, FloatPeak: ones, Bandwidth: ones,
	}})
	path := filepath.Join(t.TempDir(), "results.json")
	if err := all.save(path); err != nil {
		t.Fatal(err)
	}
	all, err := loadResults(path)
	if err != nil || len(all) != 1 {
		t.Fatalf("%d rows, error %v", len(all), err)
	}
	const want = "| decoding | a<b | avx2, 2 | 40.0 (20.0–60.0) | 40.0 (10.0–50.0) fast | 1.50 (0.80–2.00) | 50% |"
	if got := all.table(); !strings.Contains(got, want) {
		t.Errorf("the table lacks %s:\n%s", want, got)
	}
	if chart := all.chart(); xml.Unmarshal([]byte(chart), new(struct{})) != nil || !strings.Contains(chart, "1.50×") {
		t.Errorf("bad chart:\n%s", chart)
	}
}

func TestReadsTheBatchedBenchTable(t *testing.T) {
	const printed = "|    PP |     TG |    B |\n|     1 |     32 |    8 |    264 |    0.885 |     9.04 |    2.313 |   110.68 |    3.198 |    82.55 |\n"
	if match := batchedSpeed.FindStringSubmatch(printed); match == nil || match[1] != "110.68" {
		t.Errorf("got %q", match)
	}
}
