package fmath

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"math"
	"math/rand/v2"
	"testing"
)

func uniform(r *rand.Rand, bound float64) float64 {
	return float64(float64(r.Int64()>>10-1<<52) * (bound / (1 << 52)))
}

func positive(r *rand.Rand) float64 { return math.Float64frombits(1<<52 + r.Uint64N(2046<<52)) }

func TestAgreesWithPackageMath(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	check := func(name string, x, got, want, tolerance float64) {
		if !(math.Abs(got-want) <= tolerance) {
			t.Fatalf("%s(%v) = %v, want %v", name, x, got, want)
		}
	}
	for range 100_000 {
		x := uniform(r, 700)
		check("Exp", x, Exp(x), math.Exp(x), 7e-16*math.Exp(x))
		for _, x := range []float64{positive(r), 1 + uniform(r, 0.5), 1 + uniform(r, 1e-9)} {
			check("Log", x, Log(x), math.Log(x), 7e-16*math.Abs(math.Log(x)))
		}
		for _, x := range []float64{uniform(r, 7), uniform(r, 1e7), uniform(r, MaxAngle)} {
			sin, cos := SinCos(x)
			check("sin", x, sin, math.Sin(x), 4e-16)
			check("cos", x, cos, math.Cos(x), 4e-16)
		}
		y := uniform(r, 1)
		check("Pow of 1e7", y, Pow(1e7, y), math.Pow(1e7, y), 1e-14*math.Pow(1e7, y))
	}
}

func TestEdges(t *testing.T) {
	inf, nan := math.Inf(1), math.NaN()
	sin0, cos0 := SinCos(0)
	sinFar, _ := SinCos(2 * MaxAngle)
	for i, c := range [][2]float64{
		{Exp(0), 1}, {Exp(-inf), 0}, {Exp(inf), inf}, {Exp(nan), nan}, {Exp(709.9), inf}, {Exp(-745), 0x1p-1074},
		{Log(1), 0}, {Log(0), -inf}, {Log(-1), nan}, {Log(inf), inf}, {Log(nan), nan}, {Log(0x1p-1074), -1074 * math.Ln2},
		{sin0, 0}, {cos0, 1}, {sinFar, nan},
		{Pow(0, 0), 1}, {Pow(0, 2), 0}, {Pow(1.1, 1), 1.1}, {Pow(1, 9), 1}, {Pow(-1, 2), nan},
	} {
		if got, want := c[0], c[1]; got != want && (!math.IsNaN(got) || !math.IsNaN(want)) {
			t.Errorf("case %d: got %v, want %v", i, got, want)
		}
	}
}

// Every machine that runs this checks its bits against every other's.
func TestSameBitsEverywhere(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	var data []byte
	for range 20_000 {
		sin, cos := SinCos(uniform(r, 1e7))
		for _, v := range []float64{sin, cos, Exp(uniform(r, 750)), Log(positive(r)), Pow(1e6, uniform(r, 1))} {
			data = binary.LittleEndian.AppendUint64(data, math.Float64bits(v))
		}
	}
	const want = "7ec4d32ab0c8a7d4da8106210742661b1bc3c6c52d52e4cf310822305b61264e"
	if sum := sha256.Sum256(data); hex.EncodeToString(sum[:]) != want {
		t.Errorf("digest %x, want %s", sum, want)
	}
}

func BenchmarkExp(b *testing.B) {
	for x := 0.0; b.Loop(); x += 1e-8 {
		Exp(-x)
	}
}

func BenchmarkLog(b *testing.B) {
	for x := 1.0; b.Loop(); x++ {
		Log(x)
	}
}

func BenchmarkSinCos(b *testing.B) {
	for x := 0.0; b.Loop(); x += 0.01 {
		SinCos(x)
	}
}
