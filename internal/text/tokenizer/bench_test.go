package tokenizer

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

var benchFile = flag.String("tokenizer", "", "a tokenizer.json to benchmark instead of a small fixture")

func benchData() []byte {
	if *benchFile == "" {
		return readRecording("testdata/qwen2.json").Tokenizer
	}
	return must(os.ReadFile(*benchFile))
}

func BenchmarkParseJSON(b *testing.B) {
	data := benchData()
	for b.Loop() {
		must(ParseJSON(data, nil))
	}
}

func BenchmarkNew(b *testing.B) {
	spec := must(ParseJSON(benchData(), nil))
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc) / 1e6
	}
	var tok *Tokenizer
	before := heap()
	for b.Loop() {
		tok = must(New(spec))
	}
	b.ReportMetric(heap()-before, "MB-kept")
	runtime.KeepAlive(tok)
	runtime.KeepAlive(spec)
}

func BenchmarkEncode(b *testing.B) {
	tok := must(New(must(ParseJSON(benchData(), nil))))
	var code strings.Builder
	for _, path := range must(filepath.Glob("../../*/*/*.go")) {
		code.Write(must(os.ReadFile(path)))
	}
	for _, c := range []struct{ name, text string }{
		{"history", tok.Decode(tok.Encode(code.String(), Options{})[:30000])},
		{"letter", strings.Repeat("a", 1<<20)},
		{"spaces", strings.Repeat(" ", 1<<20)},
		{"digits", strings.Repeat("7", 1<<20)},
		{"marks", "a" + strings.Repeat("\u0301\u0323", 1<<18)},
	} {
		for _, times := range []int{1, 10} {
			b.Run(fmt.Sprint(c.name, "/", times), func(b *testing.B) {
				text := strings.Repeat(c.text, times)
				b.SetBytes(int64(len(text)))
				b.ReportAllocs()
				for b.Loop() {
					tok.Encode(text, Options{Special: true})
				}
			})
		}
	}
}
