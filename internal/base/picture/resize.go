package picture

import (
	"math"

	"github.com/idem-llm/idem/internal/base/fmath"
)

// Filter is a way to resample, by its number in Pillow and in a preprocessor's configuration.
type Filter int

// The filters.
const (
	Lanczos Filter = 1
	Bicubic Filter = 3
)

// Products are converted explicitly, here and below, so that no compiler fuses them with a sum.
func (f Filter) weight(x float64) float64 {
	a := math.Abs(x)
	switch {
	case a >= f.radius():
		return 0
	case f == Lanczos:
		return float64(sinc(x) * sinc(x/3))
	case a < 1:
		return float64(float64((float64(1.5*a)-2.5)*a)*a) + 1
	default:
		return float64(-0.5 * (float64((float64((a-5)*a)+8)*a) - 4))
	}
}

func (f Filter) radius() float64 {
	if f == Lanczos {
		return 3
	}
	return 2
}

func sinc(x float64) float64 {
	if x == 0 {
		return 1
	}
	angle := float64(x * math.Pi)
	sin, _ := fmath.SinCos(angle)
	return sin / angle
}

const fractionBits = 22

// taps are the fixed-point weights of the inputs of one output, from first on.
type taps struct {
	first   int
	weights []int32
}

func (f Filter) taps(from, to int) []taps {
	scale := float64(from) / float64(to)
	stretch := max(scale, 1)
	reach, inverse := float64(f.radius()*stretch), 1/stretch
	all := make([]taps, to)
	weights := make([]float64, 0, 2*int(reach)+3)
	for i := range all {
		centre := float64((float64(i) + 0.5) * scale)
		first, end := max(int(centre-reach+0.5), 0), min(int(centre+reach+0.5), from)
		sum := 0.0
		weights = weights[:end-first]
		for j := range weights {
			weights[j] = f.weight(float64((float64(first+j) - centre + 0.5) * inverse))
			sum += weights[j]
		}
		all[i] = taps{first, make([]int32, len(weights))}
		for j, w := range weights {
			all[i].weights[j] = int32(float64(w/sum*(1<<fractionBits)) + math.Copysign(0.5, w))
		}
	}
	return all
}

// Resize gives the bytes that Pillow 12.1 does. It returns p itself if that has the size.
func (p *RGB) Resize(width, height int, f Filter) *RGB {
	if width != p.Width {
		p = p.resizeRows(f.taps(p.Width, width))
	}
	if height != p.Height {
		p = p.resizeColumns(f.taps(p.Height, height))
	}
	return p
}

// ResizeBytes bounds what Resize allocates.
func ResizeBytes(fromWidth, fromHeight, width, height int) int64 {
	const tapBytes, rounding = 96, 16 << 10
	return 3*int64(width)*int64(fromHeight+height) + tapBytes*int64(fromWidth+fromHeight+width+height) + rounding
}

const half = 1 << (fractionBits - 1)

func (p *RGB) resizeRows(columns []taps) *RGB {
	out := newRGB(len(columns), p.Height)
	for y := range p.Height {
		from, to := p.row(y), out.row(y)
		for x, t := range columns {
			var r, g, b int32 = half, half, half
			in := from[3*t.first:]
			for _, w := range t.weights {
				b, g, r = b+w*int32(in[2]), g+w*int32(in[1]), r+w*int32(in[0])
				in = in[3:]
			}
			to[3*x], to[3*x+1], to[3*x+2] = clamp(r>>fractionBits), clamp(g>>fractionBits), clamp(b>>fractionBits)
		}
	}
	return out
}

func (p *RGB) resizeColumns(rows []taps) *RGB {
	out, sums := newRGB(p.Width, len(rows)), make([]int32, 3*p.Width)
	for y, t := range rows {
		clear(sums)
		for j, w := range t.weights {
			for i, value := range p.row(t.first + j)[:len(sums)] {
				sums[i] += w * int32(value)
			}
		}
		to := out.row(y)
		for i, sum := range sums {
			to[i] = clamp((sum + half) >> fractionBits)
		}
	}
	return out
}

// Crop returns a part of p, or p itself if that is all.
func (p *RGB) Crop(left, top, width, height int) *RGB {
	if width == p.Width && height == p.Height {
		return p
	}
	out := newRGB(width, height)
	for y := range height {
		copy(out.row(y), p.row(top + y)[3*left:])
	}
	return out
}
