package sched

const (
	// priorWeight is how many outcomes a prior counts for, and memory how much of the rest each new one leaves.
	priorWeight = 3
	memory      = 0.97
	// rest is how much of a neural drafter's record survives a step in which it is not used. It is thus
	// tried again every few dozen tokens.
	rest        = 0.99
	neuralPrior = 0.7
)

// matchClasses group an n-gram's guesses by the length of the match that they follow, from a length on.
var matchClasses = [...]struct {
	from  int
	prior float64
}{{0, 0.07}, {2, 0.2}, {3, 0.35}, {4, 0.45}, {6, 0.65}, {10, 0.8}, {16, 0.9}, {32, 0.95}}

func classOf(match int) int {
	class := len(matchClasses) - 1
	for match < matchClasses[class].from {
		class--
	}
	return class
}

// record is a fading count of guesses.
type record struct{ right, all float64 }

func (r *record) add(right bool) {
	r.right, r.all = r.right*memory, float64(r.all*memory)+1
	if right {
		r.right++
	}
}

func (r record) chance(prior float64) float64 {
	return (r.right + float64(prior*priorWeight)) / (r.all + priorWeight)
}

// Odds is how often one sequence's drafters have been right of late. The zero value has seen nothing.
type Odds struct {
	lookup [len(matchClasses)]record
	neural record
}

// LearnLookup compares an n-gram guess with the tokens that came. It needs no verification, so the odds
// stay fresh while nothing is drafted.
func (o *Odds) LearnLookup(match int, guess, came []int32) {
	for i := range min(len(guess), len(came)) {
		o.lookup[classOf(match+i)].add(guess[i] == came[i])
		if guess[i] != came[i] {
			return
		}
	}
}

// LearnNeural does the same for the neural drafter. An empty guess is a step without it.
func (o *Odds) LearnNeural(guess, came []int32) {
	if len(guess) == 0 {
		o.neural.right, o.neural.all = o.neural.right*rest, o.neural.all*rest
	}
	for i := range min(len(guess), len(came)) {
		o.neural.add(guess[i] == came[i])
		if guess[i] != came[i] {
			return
		}
	}
}
