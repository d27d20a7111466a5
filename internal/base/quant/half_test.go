package quant

import (
	"math"
	"testing"
)

func TestF16WidensExactly(t *testing.T) {
	for h := range 1 << 16 {
		exponent, fraction := h>>10&31, float64(h&1023)
		want := math.Ldexp(1024+fraction, exponent-25)
		switch {
		case exponent == 0:
			want = math.Ldexp(fraction, -24)
		case exponent == 31 && fraction == 0:
			want = math.Inf(1)
		case exponent == 31:
			want = math.NaN()
		}
		want = math.Copysign(want, float64(0x7fff-h))
		got := float64(F16ToFloat32(uint16(h)))
		if math.Float64bits(got) != math.Float64bits(want) && (!math.IsNaN(got) || !math.IsNaN(want)) {
			t.Fatalf("%#04x widens to %g, want %g", h, got, want)
		}
	}
}

func TestNarrowingRoundsToNearestEven(t *testing.T) {
	for _, format := range []struct {
		name     string
		widen    func(uint16) float32
		narrow   func(float32) uint16
		infinity uint16
		overflow float64 // what the infinity would be, were it finite
	}{
		{"F16", F16ToFloat32, Float32ToF16, 0x7c00, 0x1p16},
		{"BF16", BF16ToFloat32, Float32ToBF16, 0x7f80, 0x1p128},
	} {
		check := func(f float32, want uint16) {
			if got, negated := format.narrow(f), format.narrow(-f); got != want || negated != want|0x8000 {
				t.Fatalf("%s: ±%g narrows to %#04x and %#04x, want %#04x", format.name, f, got, negated, want)
			}
		}
		for h := range format.infinity {
			middle := float32((float64(format.widen(h)) + min(float64(format.widen(h+1)), format.overflow)) / 2)
			check(format.widen(h), h)
			check(math.Nextafter32(middle, 0), h)
			check(middle, h+h%2)
			check(math.Nextafter32(middle, math.MaxFloat32), h+1)
		}
		check(math.MaxFloat32, format.infinity)
		check(float32(math.Inf(1)), format.infinity)
		for _, nan := range []uint32{0x7f800001, 0x7fc00000, 0xffffffff} {
			if got := format.widen(format.narrow(math.Float32frombits(nan))); !math.IsNaN(float64(got)) {
				t.Errorf("%s: NaN %#x became %g", format.name, nan, got)
			}
		}
	}
}
