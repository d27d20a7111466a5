// Command logits writes the logits after each of some tokens as little-endian float32, for the scripts
// in tools/reference.
//
//	logits [-image FILE] MODEL TOKEN...
package main

import (
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"os"
	"strconv"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/cpu"
	"github.com/idem-llm/idem/internal/model"
)

var image = flag.String("image", "", "the `FILE` that the pad tokens stand for")

func main() {
	flag.Parse()
	if err := run(flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "logits:", err)
		os.Exit(1)
	}
}

func run(args []string) (err error) {
	if len(args) < 2 {
		return errors.New("usage: logits MODEL TOKEN")
	}
	n := len(args) - 1
	sequence := backend.Run{Logits: n}
	for i, arg := range args[1:] {
		id, err := strconv.ParseInt(arg, 10, 32)
		if err != nil {
			return err
		}
		sequence.Tokens = append(sequence.Tokens, int32(id))
		if i%backend.PageTokens == 0 {
			sequence.Pages = append(sequence.Pages, i/backend.PageTokens)
		}
	}
	m, err := model.Open(args[0], model.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.Close()) }()
	executor, err := cpu.New(cpu.Options{})
	if err != nil {
		return err
	}
	if *image != "" {
		if err := addImage(&sequence, m, executor, *image); err != nil {
			return err
		}
	}
	program, err := executor.Compile(m.Plan, backend.Limits{Rows: n, Logits: n, Context: n, Pages: len(sequence.Pages), Slots: 1})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, program.Close()) }()
	var out backend.Outputs
	if err := program.Run(&backend.Batch{Runs: []backend.Run{sequence}}, &out); err != nil {
		return err
	}
	for _, row := range out.Logits {
		if err := binary.Write(os.Stdout, binary.LittleEndian, row); err != nil {
			return err
		}
	}
	return nil
}
