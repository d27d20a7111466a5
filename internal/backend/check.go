package backend

import (
	"errors"
	"fmt"
	"slices"
)

// Check reports the first op whose operands do not fit it, so that a backend can trust the plan.
func (p *Plan) Check() error {
	for i, op := range p.Ops {
		if onlyDrafts(op) {
			return fmt.Errorf("op %d (%T) would make a row depend on how its sequence is cut into runs", i, op)
		}
	}
	if err := p.check(p.Logits); err != nil || p.Draft == nil {
		return err
	}
	results := []Value{p.Draft.Logits}
	if p.Draft.Hidden != None {
		results = append(results, p.Draft.Hidden)
	}
	if err := p.Draft.check(results...); err != nil {
		return fmt.Errorf("the draft: %w", err)
	}
	return nil
}

func (p *Plan) check(results ...Value) error {
	written, picked := make([]bool, len(p.Widths)), make([]bool, len(p.Widths))
	isWritten := func(v Value) bool { return v >= 0 && int(v) < len(written) && written[v] }
	for i, op := range p.Ops {
		in, out := op.Operands()
		if _, ok := op.(Store); ok {
			misfits := func(v Value) bool { return !isWritten(v) || picked[v] }
			if slices.ContainsFunc(in, misfits) || !op.fits(p) {
				return fmt.Errorf("op %d (%T) does not fit its values", i, op)
			}
			continue
		}
		if out < 0 || int(out) >= len(written) || written[out] || p.Widths[out] < 1 ||
			slices.ContainsFunc(in, func(v Value) bool { return !isWritten(v) }) {
			return fmt.Errorf("op %d (%T) reads a value too early or writes one twice", i, op)
		}
		written[out] = true
		picked[out] = len(in) > 0 && picked[in[0]]
		if slices.ContainsFunc(in, func(v Value) bool { return picked[v] != picked[out] }) || picked[out] && needsEveryRow(op) {
			return fmt.Errorf("op %d (%T) cannot read picked rows", i, op)
		}
		if _, ok := op.(Pick); ok {
			picked[out] = true
		}
		if !op.fits(p) {
			return fmt.Errorf("op %d (%T) does not fit the widths of its values", i, op)
		}
	}
	if slices.ContainsFunc(results, func(v Value) bool { return !isWritten(v) || !picked[v] }) {
		return errors.New("the plan's results do not follow a Pick")
	}
	return nil
}

func onlyDrafts(op Op) bool {
	switch op := op.(type) {
	case Attention:
		return op.Mask != Mask{}
	case Recall, DynamicConv:
		return true
	}
	return false
}

func needsEveryRow(op Op) bool {
	switch op.(type) {
	case Rotary, Attention, Conv, Delta, Pick, Shift, DynamicConv:
		return true
	}
	return false
}

// writer returns the op that writes v.
func (p *Plan) writer(v Value) Op {
	for _, op := range p.Ops {
		if _, out := op.Operands(); out == v {
			return op
		}
	}
	return nil
}

func divides(a, b int) bool { return a > 0 && b > 0 && b%a == 0 }

func (p *Plan) sameWidth(a, b Value) bool { return p.Widths[a] == p.Widths[b] }
