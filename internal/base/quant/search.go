package quant

// The K types leave the scales to the encoder. Each group tries several grids, refits each to the
// codes that it gave, and keeps the least squared error. Once the block's own scale is fixed, the
// stored integers on both sides of that fit are tried too.
//
// Every product that feeds a sum is converted explicitly, so that no architecture fuses it.

// grid is the values step·code − zero, for codes from 0 to top.
type grid struct {
	step, zero float32
	top        int32
}

func centredGrid(step float32) grid { return grid{step, step * q6Zero, sixBits} }

// rounding returns the terms that make floorCode(x·inv + bias) the code nearest to x.
func (g grid) rounding() (inv, bias float32) {
	inv = inverse(g.step)
	return inv, float32(g.zero*inv) + 0.5
}

func (g grid) squaredError(src []float32) float32 {
	inv, bias := g.rounding()
	var sum float32
	for _, x := range src {
		code := floorCode(float32(x*inv)+bias, g.top)
		diff := float32(g.step*float32(code)) - float32(g.zero) - x
		sum += float32(diff * diff)
	}
	return sum
}

// moments are the sums of q, q² and q·x that a least-squares fit of codes q to weights x needs.
type moments struct{ q, qq, qx float64 }

// moments rounds src to the grid, counting codes from origin.
func (g grid) moments(src []float32, origin int32) moments {
	inv, bias := g.rounding()
	var q, qq int32
	var qx float64
	for _, x := range src {
		code := floorCode(float32(x*inv)+bias, g.top) - origin
		q += code
		qq += code * code
		qx += float64(float64(code) * float64(x))
	}
	return moments{float64(q), float64(qq), qx}
}

// overhangs are how far, in steps, a trial grid leaves the lowest and the highest weight outside it.
var overhangs = [...]float32{0, 0.3, -0.3, 0.6}

// fitOffset finds a good grid whose zero is not negative, as the format requires.
func fitOffset(src []float32, top int32) grid {
	low, high := bounds(src)
	if low > 0 {
		low = 0
	}
	var sum float64
	for _, x := range src {
		sum += float64(x)
	}
	best, bestGain := grid{(high - low) / float32(top), -low, top}, 0.0
	for _, below := range overhangs {
		for _, above := range overhangs {
			step := (high - low) / (float32(top) + below + above)
			trial := grid{step, -low - float32(below*step), top}
			if fit, gain := refitOffset(trial, src, sum); gain > bestGain {
				best, bestGain = fit, gain
			}
		}
	}
	return best
}

// refitOffset returns the best grid for the codes that trial gives, and by how much its squared
// error lies below Σx². The gain is 0 if there is no such grid.
func refitOffset(trial grid, src []float32, sum float64) (fit grid, gain float64) {
	m, n := trial.moments(src, 0), float64(len(src))
	spread := float64(n*m.qq) - float64(m.q*m.q)
	if spread <= 0 {
		return trial, 0
	}
	step := (float64(n*m.qx) - float64(m.q*sum)) / spread
	zero := (float64(step*m.q) - sum) / n
	if zero < 0 {
		step, zero = m.qx/m.qq, 0
	}
	return grid{float32(step), float32(zero), trial.top}, float64(step*m.qx) - float64(zero*sum)
}

// roundOffset expresses a fit in six-bit multiples of d and dmin.
func roundOffset(src []float32, fit grid, d, dmin float32) (scale, minimum int32) {
	firstScale := floorCode(fit.step*inverse(d), sixBits-1)
	firstMinimum := floorCode(fit.zero*inverse(dmin), sixBits-1)
	var least float32
	for i := range int32(4) {
		s, m := firstScale+i/2, firstMinimum+i%2
		e := grid{d * float32(s), dmin * float32(m), fit.top}.squaredError(src)
		if i == 0 || e < least {
			scale, minimum, least = s, m, e
		}
	}
	return scale, minimum
}

// fitCentred finds a good step for Q6_K. Its sign puts the peak on the negative side, which has one
// code more.
func fitCentred(src []float32) float32 {
	const trials, widest, spacing = 16, q6Zero + 0.75, 0.375
	extreme := peak(src)
	best, bestGain := extreme/-q6Zero, 0.0
	for i := range trials {
		m := centredGrid(extreme/(float32(float32(i)*spacing)-widest)).moments(src, q6Zero)
		if m.qq == 0 {
			continue
		}
		if step := m.qx / m.qq; step*m.qx > bestGain {
			best, bestGain = float32(step), step*m.qx
		}
	}
	return best
}

// roundCentred expresses a step as a signed byte's multiple of d.
func roundCentred(src []float32, step, d float32) int32 {
	below := floorCode(float32(step*inverse(d))+128, 254) - 128
	if centredGrid(d*float32(below+1)).squaredError(src) < centredGrid(d*float32(below)).squaredError(src) {
		return below + 1
	}
	return below
}
