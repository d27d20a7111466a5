package sched

import (
	"math"
	"time"
)

const (
	// The knee stays between leastKnee rows and kneeGrowth times the backend's figure.
	leastKnee, kneeGrowth = 0.5, 4
	// rowCost is what a row costs however idle the arithmetic is.
	rowCost = 0.02
	// firstDrafterPass is a guess at Costs.drafterPass.
	firstDrafterPass = 0.15

	// One measurement moves an estimate by at most the rate times outlier, so a stall misleads little.
	// The rate cools from the first to the last, since the first values may be far off.
	firstRate, lastRate, cooling, outlier = 1, 0.2, 0.03, 0.4
	// faintSlope keeps two passes that say little about the knee from moving it.
	faintSlope = 0.1
	// fade draws the estimates back to their first values on each pass, since one that rules drafting
	// out would never be measured again.
	fade = 0.0005
)

// Costs predicts the time of a pass, in units of one read of the weights. A pass is bound by memory up to
// some number of rows, the knee, and by arithmetic past it. The knee depends on the device, the weights' type
// and the context's length, so it is fitted to the ratios of neighbouring passes, which share all that.
type Costs struct {
	firstKnee, knee float64
	drafterPass     float64
	rate            float64
	last            Timing
	steady          int // passes in a row with as many drafts as the one before
}

// Timing is one measured step.
type Timing struct {
	Committed, Drafts int // rows of the target's pass
	Took              time.Duration
	DrafterPasses     int
	DrafterTook       time.Duration
}

// NewCosts returns the costs of a backend that states its knee.
func NewCosts(knee int) Costs {
	first := float64(max(knee, 1))
	return Costs{firstKnee: first, knee: first, drafterPass: firstDrafterPass, rate: firstRate}
}

func (c *Costs) pass(rows int) float64 {
	return math.Sqrt(1+c.load(rows)) + float64(rowCost*float64(rows-1))
}

func (c *Costs) load(rows int) float64 {
	x := float64(rows) / c.knee
	return float64(x * x)
}

// Learn fits the costs to a step.
func (c *Costs) Learn(t Timing) {
	last := c.last
	c.last = t
	c.steady++
	if t.Drafts != last.Drafts {
		c.steady = 0
	}
	c.knee += (c.firstKnee - c.knee) * fade * min(1, c.knee/c.firstKnee)
	c.drafterPass += (firstDrafterPass - c.drafterPass) * fade
	if t.Took <= 0 || last.Took <= 0 { // a coarse clock
		return
	}
	surprise := func(measured, predicted float64) float64 {
		return min(max(2*(measured-predicted)/(measured+predicted), -outlier), outlier)
	}
	rows, lastRows := t.Committed+t.Drafts, last.Committed+last.Drafts
	if t.DrafterPasses > 0 {
		measured := t.DrafterTook.Seconds() / float64(t.DrafterPasses) / t.Took.Seconds() * c.pass(rows)
		c.drafterPass *= 1 + c.rate*surprise(measured, c.drafterPass)
	}
	if t.Committed == last.Committed && rows != lastRows {
		// slope is how fast the predicted ratio falls as the knee rises, both in proportion.
		slope := 1/(1+c.load(lastRows)) - 1/(1+c.load(rows))
		off := surprise(t.Took.Seconds()/last.Took.Seconds(), c.pass(rows)/c.pass(lastRows))
		c.knee *= 1 - c.rate*off*slope/(math.Abs(slope)+faintSlope)
		c.knee = min(max(c.knee, leastKnee), kneeGrowth*c.firstKnee)
		c.rate += (lastRate - c.rate) * cooling
	}
}
