package cpu

import (
	"slices"

	"github.com/idem-llm/idem/internal/backend"
)

func (c *compiler) route(op backend.Route) {
	k, in, out := c.kernels, c.values[op.In], c.values[op.Out]
	c.needScratch(func(scratch *carver) { scratch.floats(in.stride) })
	c.eachRow(func(w *worker, row int) {
		numbers, weights := out.row(row)[:op.Top], out.row(row)[op.Top:]
		chooseLargest(numbers, weights, in.row(row)) // by the scores, since rounding can tie their exponentials
		slices.Sort(numbers)
		shares := w.scratch[:copy(w.scratch, in.row(row))]
		_, all := k.Softmax(shares)
		var chosen float32
		for i, number := range numbers {
			weights[i] = shares[int(number)] / all
			chosen += weights[i]
		}
		for i := 0; op.Normalise && i < op.Top; i++ {
			weights[i] /= chosen
		}
	}, out, in)
}

// chooseLargest fills numbers and largest with the places and values of the highest scores, the earlier
// on a tie. Even among NaNs, the places are valid and distinct.
func chooseLargest(numbers, largest, scores []float32) {
	last := len(numbers) - 1
	for number, score := range scores {
		if number > last && !(score > largest[last]) {
			continue
		}
		i := min(number, last)
		for ; i > 0 && score > largest[i-1]; i-- {
			numbers[i], largest[i] = numbers[i-1], largest[i-1]
		}
		numbers[i], largest[i] = float32(number), score
	}
}

func (c *compiler) mix(op backend.Mix) {
	k, in, routes, out := c.kernels, c.values[op.In], c.values[op.Routes], c.values[op.Out]
	c.eachRow(func(_ *worker, row int) {
		dst, results, weights := out.row(row), in.row(row), routes.row(row)[routes.width/2:]
		k.Scale(dst, results, weights[0])
		for i := 1; i < len(weights); i++ {
			k.Blend(dst, results[i*len(dst):], 1, weights[i])
		}
	}, out, in, routes)
}
