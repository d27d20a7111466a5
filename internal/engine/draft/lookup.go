package draft

import "slices"

const (
	// maxMatch caps the length of a match, past which a longer one predicts no better.
	maxMatch = 64

	// The tables' size is fixed, so that a guess does not depend on how the history was fed.
	tableBits = 15
	// candidates is how many of an n-gram's latest occurrences are compared.
	candidates = 24
	// editSpan is the most tokens that an edit may add or remove for the copy around it to be taken up again.
	editSpan = 24
	// resumeCredit is what a match gains, in tokens, by lying where an interrupted copy would go on.
	resumeCredit = 4
)

// orders are the lengths of the indexed n-grams, longest first. The long ones reach occurrences that
// the many recent ones of a short n-gram would hide.
var orders = [...]int{12, 4, 2, 1}

// Lookup is the n-gram drafter of one sequence: it guesses that the text goes on as it did after an
// earlier occurrence of its end. A guess depends on nothing but the tokens. The zero value is ready.
type Lookup struct {
	// An occurrence is named by the number of tokens up to its end, and 0 is none.
	latest  [1 << tableBits][len(orders)]int32 // by hash
	earlier [][len(orders)]int32               // at i, the occurrence before i+1 with the same hash
}

// Guess appends up to most tokens to dst, and returns the length of the match that they follow, or 0.
// The history must extend that of the call before.
func (l *Lookup) Guess(dst, history []int32, most int) (guess []int32, match int) {
	l.index(history)
	source, match := l.longest(history, len(history))
	if match < orders[0] {
		if resumed, length := l.resume(history); length > 0 && length+resumeCredit > match {
			source, match = resumed, length+resumeCredit
		}
	}
	if match == 0 {
		return dst, 0
	}
	period := history[source:] // a source near the end runs on into the guess itself
	for i := range most {
		dst = append(dst, period[i%len(period)])
	}
	return dst, match
}

func (l *Lookup) index(history []int32) {
	l.earlier = slices.Grow(l.earlier, len(history)-len(l.earlier))
	for end := len(l.earlier) + 1; end <= len(history); end++ {
		var links [len(orders)]int32
		hash, hashed := uint64(0), 0
		for level := len(orders) - 1; level >= 0 && orders[level] <= end; level-- {
			for ; hashed < orders[level]; hashed++ {
				hash = (hash + uint64(history[end-1-hashed]) + 1) * 0x9e3779b97f4a7c15
			}
			latest := &l.latest[hash>>(64-tableBits)][level]
			links[level], *latest = *latest, int32(end)
		}
		l.earlier = append(l.earlier, links)
	}
}

// longest finds the earlier occurrence of the most tokens before end, and the latest among equals.
func (l *Lookup) longest(history []int32, end int) (source, match int) {
	for level := range orders {
		source, match = l.search(history, end, level)
		if match > 0 {
			break
		}
	}
	return source, match
}

func (l *Lookup) search(history []int32, end, level int) (source, match int) {
	at := end
	for range candidates {
		at = int(l.earlier[at-1][level])
		if at == 0 || match == maxMatch {
			break
		}
		if length := commonSuffix(history, at, end); length >= orders[level] && length > match {
			source, match = at, length
		}
	}
	return source, match
}

// resume looks for a long copy that broke off a few tokens ago, and for the history's end just past the
// break in its source. One token is then enough to go on.
func (l *Lookup) resume(history []int32) (source, match int) {
	end := len(history)
	for broke := end - 1; broke >= max(end-editSpan, orders[0]); broke-- {
		from, length := l.search(history, broke, 0)
		if length == 0 {
			continue
		}
		aligned := from + end - broke // where a replacement of the same length would leave the copy
		for at := from + 1; at < min(aligned+editSpan, end); at++ {
			length := min(commonSuffix(history, at, end), at-from, end-broke)
			if length > match || length == match && distance(at, aligned) < distance(source, aligned) {
				source, match = at, length
			}
		}
		break
	}
	return source, match
}

func distance(a, b int) int { return max(a-b, b-a) }

// commonSuffix counts the equal tokens before a and before b, which is the larger.
func commonSuffix(history []int32, a, b int) int {
	n := 0
	for n < min(a, maxMatch) && history[a-1-n] == history[b-1-n] {
		n++
	}
	return n
}
