package backend

import "fmt"

// Kernels describes the kernels of a device on which each is compiled for a fixed number of rows.
type Kernels struct {
	// Families are in order of preference. Each lists the rows of its kernel for every role, such as a
	// projection, with 0 where none loaded. A role runs on the first family that has it.
	Families [][]int
	Planned  int // the width that the model's plan states, or 0
}

// FixedWidth is a Program that has such kernels. It refuses a pass that is wider than their Width.
type FixedWidth interface{ Kernels() Kernels }

// Width is the most rows in one pass.
type Width struct {
	Rows   int
	Source string
}

// String words the width and where it comes from.
func (w Width) String() string { return fmt.Sprintf("%d rows (%s)", w.Rows, w.Source) }

// Width is that of the narrowest kernel in use, else the plan's, else 1. It is never a guess, since
// too wide a pass overruns a buffer and too narrow a one is only slow.
func (k Kernels) Width() (Width, error) {
	narrowest, served := 0, map[int]bool{}
	for _, family := range k.Families {
		for role, rows := range family {
			if rows > 0 && !served[role] {
				if served[role] = true; narrowest == 0 || rows < narrowest {
					narrowest = rows
				}
			}
		}
	}
	switch {
	case narrowest > 0 && k.Planned > 0 && k.Planned != narrowest:
		return Width{}, fmt.Errorf("the plan states a batch width of %d, but the narrowest kernel that loaded takes %d rows", k.Planned, narrowest)
	case narrowest > 0:
		return Width{narrowest, "the narrowest loaded kernel"}, nil
	case k.Planned > 0:
		return Width{k.Planned, "the plan"}, nil
	default:
		return Width{1, "no kernel or plan states one"}, nil
	}
}

// WidthOf returns a program's width. Kernels that take any number of rows leave it to the Limits.
func WidthOf(p Program) (Width, error) {
	planned := Width{p.Limits().Rows, "the memory plan"}
	fixed, ok := p.(FixedWidth)
	if !ok {
		return planned, nil
	}
	width, err := fixed.Kernels().Width()
	if width.Rows > planned.Rows {
		return planned, nil
	}
	return width, err
}
