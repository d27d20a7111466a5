//go:build unix

package server

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/idem-llm/idem"
)

// BenchmarkGrowth measures all that precedes the engine, at a large agent's size and at ten times that.
func BenchmarkGrowth(b *testing.B) {
	s := newSite(b, Options{}, idem.Options{})
	for _, g := range growths() {
		for _, n := range []int{g.usual, 10 * g.usual} {
			b.Run(fmt.Sprint(g.name, "/", n), func(b *testing.B) {
				body := "{" + g.fields(n) + "}"
				b.ReportAllocs()
				began := cpuTime(b)
				for b.Loop() {
					s.prepare(body)
				}
				b.ReportMetric((cpuTime(b)-began).Seconds()*1000/float64(b.N), "cpu-ms/op")
			})
		}
	}
}

// cpuTime is the process's own time, which other work on the machine hardly changes.
func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano())
}
