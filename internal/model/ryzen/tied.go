package ryzen

import (
	"fmt"
	"math"
	"slices"
)

const (
	// tiedStrips bounds the comparison. A wrong reading spoils every row, so a sample shows it.
	tiedStrips = 128

	minCorrelation = 0.99
	scaleTolerance = 0.05
	// The head may be off by minError, or by errorMargin times what plain rounding costs.
	minError, errorMargin = 0.02, 1.5
)

// likeness compares a tied head with the embedding that it was quantised from. It is the only check on
// the values that are read.
type likeness struct {
	rows int
	// slope is the least-squares factor from embedding to head, and ratio that of their RMS.
	correlation, slope, ratio float64
	// off and allowed are sums of errors, as shares of the embedding's sum of magnitudes.
	off, allowed float64
}

func compareTied(head *matrix, embedding floats) (l likeness, err error) {
	var n, sumH, sumE, hh, ee, he, magnitude, rounding float64
	s, table := head.newStrip(), make([]float32, tileRows*head.cols)
	for index := 0; index < strips(head.rows); index += strips(head.rows)/tiedStrips + 1 {
		if err := s.read(index); err != nil {
			return l, err
		}
		values := table[:s.height*head.cols]
		embedding.read(values, index*tileRows*head.cols)
		for i, value := range values {
			h, e := float64(int(s.codes[i])-int(s.zeros[i/head.group]))*float64(s.scales[i/head.group]), float64(value)
			sumH, sumE, hh, ee, he = sumH+h, sumE+e, hh+h*h, ee+e*e, he+h*e
			l.off, magnitude = l.off+math.Abs(h-e), magnitude+math.Abs(e)
		}
		for group := range slices.Chunk(values, head.group) {
			rounding += roundingCost(group)
		}
		l.rows, n = l.rows+s.height, n+float64(len(values))
	}
	l.correlation = (n*he - sumH*sumE) / math.Sqrt((n*hh-sumH*sumH)*(n*ee-sumE*sumE))
	l.slope, l.ratio = he/ee, math.Sqrt(hh/ee)
	l.off, l.allowed = l.off/magnitude, max(minError, errorMargin*rounding/magnitude)
	return l, nil
}

// roundingCost sums the errors of 16 even levels from a group's least value to its greatest.
func roundingCost(group []float32) (cost float64) {
	low := float64(slices.Min(group))
	step := (float64(slices.Max(group)) - low) / 15
	for i := 0; step > 0 && i < len(group); i++ {
		level := (float64(group[i]) - low) / step
		cost += math.Abs(level-math.Round(level)) * step
	}
	return cost
}

func (l likeness) check() error {
	if l.correlation > minCorrelation && math.Abs(l.slope-1) <= scaleTolerance && math.Abs(l.ratio-1) <= scaleTolerance && l.off <= l.allowed {
		return nil
	}
	return refuse(HeadMismatch, "the tied head against the embedding", fmt.Sprintf(
		"a correlation above %v, a scale and an RMS ratio within %v of 1, and an error of at most %.3g", minCorrelation, scaleTolerance, l.allowed), l)
}

// String words the figures.
func (l likeness) String() string {
	return fmt.Sprintf("correlation %.6f, scale %.4f, RMS ratio %.4f, error %.3g, on %d rows", l.correlation, l.slope, l.ratio, l.off, l.rows)
}
