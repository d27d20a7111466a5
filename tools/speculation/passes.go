package main

import (
	"errors"
	"fmt"

	"github.com/idem-llm/idem/internal/backend/cpu"
	"github.com/idem-llm/idem/internal/model"
	"github.com/idem-llm/idem/tools/internal/probe"
)

// passes reports what a pass of several rows costs against one of one.
func (b *bench) passes() (err error) {
	m, err := model.Open(b.model, model.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.Close()) }()
	executor, err := cpu.New(cpu.Options{Threads: b.opts.Threads, ISA: b.opts.ISA})
	if err != nil {
		return err
	}
	sizes := []int{1, 2, 4, 8, 16}
	milliseconds, err := probe.PassTimes(executor, m, sizes, b.rounds)
	if err != nil {
		return err
	}
	fmt.Fprintf(b.out, "%s, %d threads, %d rounds\n\nROWS\tMS\tAGAINST ONE ROW\n", executor.ISA(), executor.Threads(), b.rounds)
	for i, rows := range sizes {
		fmt.Fprintf(b.out, "%d\t%s\t%s\n", rows, spread("%.2f", milliseconds[i]), spread("%.2f", ratios(milliseconds[i], milliseconds[0])))
	}
	return b.out.Flush()
}
