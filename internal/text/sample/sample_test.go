package sample

import (
	"cmp"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// randomRow uses only exact arithmetic, so it is the same everywhere. Its logits are bell-shaped,
// with a standard deviation of about spread/2.
func randomRow(random *rand.Rand, vocab int, spread float32) []float32 {
	row := make([]float32, vocab)
	for i := range row {
		row[i] = float32(random.IntN(4096)+random.IntN(4096)+random.IntN(4096)-6144) / 4096 * spread
	}
	return row
}

func draw(t testing.TB, s *Sampler, row []float32, q *Sequence, position int, mask []uint64) int32 {
	t.Helper()
	if err := s.Load(row); err != nil {
		t.Fatal(err)
	}
	token, err := s.Draw(q, position, mask)
	if err != nil {
		t.Fatal(err)
	}
	return token
}

// survivors is the definition, with nothing pruned: the tokens left by the filters, best first, and their weights.
func survivors(row []float32, s Settings) (tokens []int32, weights []float64) {
	for token, logit := range row {
		if logit != negInf {
			tokens = append(tokens, int32(token))
		}
	}
	slices.SortStableFunc(tokens, func(a, b int32) int { return cmp.Compare(row[b], row[a]) })
	if s.TopK > 0 {
		tokens = tokens[:min(len(tokens), s.TopK)]
	}
	var total, lead float64
	for _, token := range tokens {
		weights = append(weights, math.Exp((float64(row[token])-float64(row[tokens[0]]))/s.Temperature))
		total += weights[len(weights)-1]
	}
	for i, w := range weights {
		if w < s.MinP || (s.TopP > 0 && s.TopP < 1 && lead >= s.TopP*total) {
			return tokens[:i], weights[:i]
		}
		lead += w
	}
	return tokens, weights
}

func TestPrunedDrawsEqualTheDefinition(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for trial := range 4000 {
		vocab := []int{1, 63, 64, 65, 700}[random.IntN(5)]
		row := randomRow(random, vocab, []float32{0.5, 4, 30}[random.IntN(3)])
		for i := 0; trial%4 == 0 && i < vocab; i++ {
			row[i] = float32(int(row[i])) // many ties
		}
		s := Settings{
			Temperature: []float64{0.05, 0.7, 1, 5}[random.IntN(4)], TopK: []int{0, 0, 1, 20, 500}[random.IntN(5)],
			TopP: []float64{0, 0.10007, 0.60007, 0.95007, 1}[random.IntN(5)], MinP: []float64{0, 0, 0.05, 1}[random.IntN(4)],
		}
		var mask []uint64
		masked := slices.Clone(row)
		if trial%3 == 0 {
			mask = []uint64{random.Uint64() | 1, 0, math.MaxUint64}
			for i := range masked {
				if i >= 192 || mask[i/64]>>(i%64)&1 == 0 {
					masked[i] = negInf
				}
			}
		}
		tokens, _ := survivors(masked, s)
		want, record, n := int32(-1), math.Inf(-1), newNoise(5, 1, trial)
		for _, token := range tokens {
			if score := float64(row[token])/s.Temperature + n.gumbel(token); score > record {
				want, record = token, score
			}
		}
		sampler := New(vocab)
		if got := draw(t, sampler, row, NewSequence(s, 5, 1, nil), trial, mask); got != want {
			t.Fatalf("trial %d, %+v: got %d, want %d", trial, s, got, want)
		}
		if got := draw(t, sampler, row, NewSequence(Settings{}, 5, 1, nil), trial, mask); got != tokens[0] {
			t.Fatalf("trial %d, greedy: got %d, want %d", trial, got, tokens[0])
		}
	}
}

func TestDrawsFollowTheDistribution(t *testing.T) {
	const vocab, draws = 150, 60000
	row, sampler := randomRow(rand.New(rand.NewPCG(3, 4)), vocab, 2), New(vocab)
	for _, s := range []Settings{{Temperature: 1}, {Temperature: 0.8, TopP: 0.7}, {Temperature: 2, TopK: 40}} {
		counts := make([]float64, vocab)
		for i := range draws {
			counts[draw(t, sampler, row, NewSequence(s, uint64(i%50), i/50%4, nil), i/200, nil)]++
		}
		tokens, weights := survivors(row, s)
		var total, chi2, inside float64
		for _, w := range weights {
			total += w
		}
		for i, token := range tokens {
			expected := draws * weights[i] / total
			chi2 += (counts[token] - expected) * (counts[token] - expected) / expected
			inside += counts[token]
		}
		if freedom := float64(len(tokens) - 1); inside != draws || !(math.Abs(chi2-freedom) <= 4*math.Sqrt(2*freedom)) {
			t.Errorf("%+v: χ² %.0f with %v degrees of freedom, %v draws inside", s, chi2, freedom, inside)
		}
	}
}

func TestPenaltiesAndBias(t *testing.T) {
	q := NewSequence(Settings{
		RepetitionPenalty: 2, PresencePenalty: 0.5, FrequencyPenalty: 0.25, Bias: map[int32]float32{2: 10, 4: negInf},
	}, 0, 0, []int32{0, 1, 0})
	for _, token := range []int32{1, 2, 2} {
		q.Accept(token)
	}
	raw, s := []float32{4, -4, 8, 20, 30}, New(5)
	if got := draw(t, s, raw, q, 0, nil); got != 3 || raw[0] != 4 {
		t.Errorf("drew %d, leaving the raw row as %v", got, raw)
	}
	if want := []float32{2, -8.75, 13, 20, negInf}; !slices.Equal(s.scratch, want) {
		t.Errorf("got %v, want %v", s.scratch, want)
	}
	if _, err := s.Draw(q, 0, []uint64{1 << 4}); !errors.Is(err, ErrNoToken) {
		t.Errorf("got %v", err)
	}
}

func TestLogprobs(t *testing.T) {
	random, s := rand.New(rand.NewPCG(5, 6)), New(1000)
	for _, spread := range []float32{1, 10, 100} {
		row := randomRow(random, 1000, spread)
		tokens, weights := survivors(row, Settings{Temperature: 1})
		var total float64
		for _, w := range weights {
			total += w
		}
		draw(t, s, row, NewSequence(Settings{Temperature: 3}, 0, 0, nil), 0, []uint64{1})
		top := make([]Logprob, MaxLogprobs)
		last := Logprob{tokens[999], s.Logprobs(tokens[999], top)}
		for i, got := range append(top, last) {
			want := float64(row[got.Token]) - float64(row[tokens[0]]) - math.Log(total)
			if (i < MaxLogprobs && got.Token != tokens[i]) || !(math.Abs(float64(got.Logprob)-want) <= 1.2e-7*-want+1e-14) {
				t.Errorf("rank %d: got %+v, want %v", i, got, want)
			}
		}
	}
}

func TestNonFiniteLogitsAreFound(t *testing.T) {
	s, maxima, twin := New(150), make([]float32, 2), make([]float32, 2)
	for at := range 150 {
		for _, value := range []float32{float32(math.NaN()), -negInf, negInf, math.MaxFloat32} {
			row := randomRow(rand.New(rand.NewPCG(7, 8)), 150, 1)
			row[at] = value
			if err := s.Load(row); errors.Is(err, ErrNonFinite) == (value == math.MaxFloat32) {
				t.Fatalf("%v at %d: got %v", value, at, err)
			}
			if finite := blockMaxima(maxima, row); finite != blockMaximaGo(twin, row) || (finite && !slices.Equal(maxima, twin)) {
				t.Fatalf("%v at %d: the twin disagrees", value, at)
			}
		}
	}
}

func TestBadSettings(t *testing.T) {
	nan := math.NaN()
	for _, s := range []Settings{
		{Temperature: -1}, {Temperature: nan}, {TopP: 1.1}, {MinP: -0.1}, {PresencePenalty: 3}, {FrequencyPenalty: -3},
		{RepetitionPenalty: -1}, {Bias: map[int32]float32{10: 1}}, {Bias: map[int32]float32{1: float32(nan)}},
	} {
		if s.Validate(10) == nil {
			t.Errorf("%+v was accepted", s)
		}
	}
}

var modes = map[string]Settings{
	"greedy": {}, "temperature": {Temperature: 1}, "top-p": {Temperature: 1, TopP: 0.95},
	"top-k top-p": {Temperature: 0.7, TopK: 20, TopP: 0.95},
	"penalties":   {Temperature: 0.7, TopK: 20, TopP: 0.95, MinP: 0.01, PresencePenalty: 1.5, RepetitionPenalty: 1.1},
}

// TestDrawsAreTheSameEverywhere pins the bits. They may change only with the numerics version.
func TestDrawsAreTheSameEverywhere(t *testing.T) {
	var digest uint64
	for _, settings := range modes {
		random, s, q := rand.New(rand.NewPCG(9, 10)), New(500), NewSequence(settings, 11, 1, []int32{1, 2})
		for position := range 200 {
			token := draw(t, s, randomRow(random, 500, 6), q, position, nil)
			q.Accept(token)
			digest += hash(uint64(math.Float32bits(s.Logprobs(token, nil))), math.Float64bits(newNoise(11, 1, position).gumbel(token)))
		}
	}
	if digest != 0x372ad64687c5bf39 {
		t.Errorf("digest %#x", digest)
	}
}

// BenchmarkDraw uses rows like a trained model's, with a few likely tokens, and flat ones like random weights'.
func BenchmarkDraw(b *testing.B) {
	const vocab = 248320
	random, s := rand.New(rand.NewPCG(1, 1)), New(vocab)
	peaked, flat := randomRow(random, vocab, 5), randomRow(random, vocab, 1)
	for i := range 100 {
		peaked[random.IntN(vocab)] = 22 - 3*float32(math.Log(float64(i+1)))
	}
	for shape, row := range map[string][]float32{"peaked": peaked, "flat": flat} {
		for name, settings := range modes {
			b.Run(shape+"/"+name, func(b *testing.B) {
				b.ReportAllocs()
				q := NewSequence(settings, 1, 0, []int32{1, 2, 3})
				for position := 0; b.Loop(); position++ {
					draw(b, s, row, q, position, nil)
				}
			})
		}
		b.Run(shape+"/logprobs", func(b *testing.B) {
			draw(b, s, row, NewSequence(Settings{}, 0, 0, nil), 0, nil)
			for top := make([]Logprob, MaxLogprobs); b.Loop(); {
				s.Logprobs(0, top)
			}
		})
	}
}
