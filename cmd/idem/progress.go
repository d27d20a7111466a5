package main

import (
	"fmt"
	"io"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/idem-llm/idem/internal/base/host"
)

// progress shows how far the work on one file after another has come.
type progress interface {
	report(file string, done, total int64)
	stop()
}

func newProgress(w io.Writer) progress {
	screen := w
	if log, ok := w.(*lossyLog); ok {
		screen = log.out
	}
	if _, ok := terminal(screen); ok {
		return &progressBars{w: screen}
	}
	return &progressLines{w: w}
}

type progressBars struct {
	w    io.Writer
	bars *mpb.Progress // nil between files, so that other lines are not drawn over
	bar  *mpb.Bar
}

func (p *progressBars) report(file string, done, total int64) {
	if p.bars == nil {
		if done == total {
			return
		}
		p.bars = mpb.New(mpb.WithOutput(p.w), mpb.WithWidth(40))
		p.bar = p.bars.AddBar(total,
			mpb.PrependDecorators(decor.Name(file)),
			mpb.AppendDecorators(
				decor.Counters(decor.SizeB1024(0), "% .1f / % .1f"),
				decor.OnComplete(decor.AverageETA(decor.ET_STYLE_GO, decor.WCSyncSpace), "")))
	}
	p.bar.SetCurrent(done)
	if done == total {
		p.stop()
	}
}

func (p *progressBars) stop() {
	if p.bars != nil {
		p.bar.Abort(false) // does nothing to a complete bar
		p.bars.Wait()
		p.bars = nil
	}
}

// progressLines is for logs and pipes: a line at each file's end, and a few on the way.
type progressLines struct {
	w    io.Writer
	last time.Time
}

func (p *progressLines) report(file string, done, total int64) {
	const interval = 3 * time.Second
	if p.last.IsZero() {
		p.last = time.Now()
	}
	if done == total || time.Since(p.last) >= interval {
		fmt.Fprintf(p.w, "%s: %s of %s (%d%%)\n", file, host.Size(done), host.Size(total), 100*max(done, 1)/max(total, 1))
		p.last = time.Now()
	}
}

func (*progressLines) stop() {}
