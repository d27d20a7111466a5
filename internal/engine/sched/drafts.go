package sched

const (
	// margin is the least predicted gain that is worth the risk of a wrong prediction.
	margin = 1.05
	// maxSteady is how many passes of one size are followed by a smaller one. Equal passes teach nothing.
	maxSteady = 8
)

// Offer is what one sequence could have verified in the next pass.
type Offer struct {
	Odds      *Odds
	Match     int // the length of the n-gram match
	MaxLookup int // tokens in its guess
	MaxNeural int // tokens that the neural drafter could propose

	// Choose sets these.
	Neural bool
	Depth  int

	tried int
	next  float64 // the chance that draft number tried is kept
}

// Drafting decides how much is drafted, so as to get the most tokens in a given time.
type Drafting struct {
	Costs
	// Serial says that the neural drafter takes a pass for each token, and not one for all.
	Serial bool
	// Always gives each offer at least one row.
	Always bool
}

// DrafterPasses is the number of passes in which the neural drafter proposes up to depth tokens.
func (d *Drafting) DrafterPasses(depth int) int {
	if d.Serial {
		return depth
	}
	return min(depth, 1)
}

// Choose picks each offer's drafter and depth, for a pass that has committed rows and room for more.
func (d *Drafting) Choose(offers []Offer, committed, room int) {
	if d.steady >= maxSteady && d.last.Drafts > 0 {
		room = min(room, d.last.Drafts/2)
	}
	for i := range offers {
		o := &offers[i]
		o.Neural = o.MaxNeural > 0
		if o.Neural && o.MaxLookup > 0 {
			neural := d.allot(offers[i:i+1], committed, room)
			o.Neural = false
			o.Neural = neural > d.allot(offers[i:i+1], committed, room)
		}
	}
	d.allot(offers, committed, room)
}

// allot adds draft rows, the likeliest first, keeps as many as give the best rate, and returns that rate.
func (d *Drafting) allot(offers []Offer, committed, room int) float64 {
	for i := range offers {
		o := &offers[i]
		o.Depth, o.tried = 0, 0
		o.next = o.chance()
	}
	tokens, deepest := float64(committed), 0
	best := margin * tokens / d.pass(committed)
	for rows := committed + 1; rows <= committed+room; rows++ {
		o, owed := d.likeliest(offers)
		if o == nil {
			break
		}
		tokens += o.next
		o.tried++
		o.next *= o.chance()
		if o.Neural {
			deepest = max(deepest, o.tried)
		}
		rate := tokens / (d.pass(rows) + float64(d.drafterPass*float64(d.DrafterPasses(deepest))))
		if rate > best || owed {
			best = rate
			for i := range offers {
				offers[i].Depth = offers[i].tried
			}
		}
	}
	return best
}

// likeliest returns the offer whose row comes next, and whether Always owes it that row.
func (d *Drafting) likeliest(offers []Offer) (found *Offer, owed bool) {
	for i := range offers {
		switch o := &offers[i]; {
		case o.next == 0:
		case d.Always && o.tried == 0:
			return o, true
		case found == nil || o.next > found.next:
			found = o
		}
	}
	return found, false
}

// chance is that of draft number tried being right, if those before it are.
func (o *Offer) chance() float64 {
	switch {
	case o.Neural && o.tried < o.MaxNeural:
		return o.Odds.neural.chance(neuralPrior)
	case !o.Neural && o.tried < o.MaxLookup:
		class := classOf(o.Match + o.tried)
		return o.Odds.lookup[class].chance(matchClasses[class].prior)
	default:
		return 0
	}
}
