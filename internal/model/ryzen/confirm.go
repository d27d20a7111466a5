package ryzen

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/idem-llm/idem/internal/base/quant"
)

// tokenFile is the file of norms and projections, which has no index: a layout is computed from the
// config, and the file can only confirm it.
type tokenFile struct {
	*blob
	marked bool // by its name
	vote   vote
}

// reading is a layout, tried on the file.
type reading struct {
	layout
	missing []int // anchors that are not in place
	markers int   // blocks with the marker in place
}

func (r reading) holds() bool { return r.missing == nil && (!r.marked || r.markers == r.layers) }

func header(epsilon float32) []byte {
	return binary.LittleEndian.AppendUint16(make([]byte, 0, headerBytes), quant.Float32ToBF16(epsilon))[:headerBytes]
}

func (f *tokenFile) has(offset int, want []byte) bool {
	return f.holds(offset, len(want)) && bytes.Equal(f.bytes(offset, len(want)), want)
}

func (f *tokenFile) try(sh shape, v variant) reading {
	r, anchor, marker := reading{layout: newLayout(sh.geometry, v)}, header(sh.epsilon), sh.marker()
	for _, offset := range r.anchors() {
		if !f.has(offset, anchor) {
			r.missing = append(r.missing, offset)
		}
	}
	for layer := 0; v.marked && layer < r.layers; layer++ {
		if f.has(layer*r.stride+r.marker, marker) {
			r.markers++
		}
	}
	return r
}

func (g geometry) marker() []byte { return bytes.Repeat([]byte(markerWord), g.heads) }

// confirm returns the best reading among those that the config and the file's name allow. If the file
// disagrees, the error says how.
func (f *tokenFile) confirm(sh shape, gains bool, groups []int) (reading, error) {
	var allowed, others []reading
	for _, group := range groups {
		for _, v := range variants(group) {
			if v.gains == gains && v.marked == f.marked {
				allowed = append(allowed, f.try(sh, v))
			} else {
				others = append(others, f.try(sh, v))
			}
		}
	}
	r := slices.MinFunc(allowed, func(a, b reading) int { return cmp.Or(len(a.missing)-len(b.missing), b.markers-a.markers) })
	if err := f.checkEpsilon(sh.epsilon); err != nil {
		return r, err
	}
	if i := slices.IndexFunc(others, reading.holds); i >= 0 && !r.holds() {
		return r, r.contrast(others[i])
	}
	if !f.holds(0, r.head()) && (r.missing == nil || !f.holds(r.missing[0], headerBytes)) {
		return r, refuse(Truncated, f.name, fmt.Sprint("at least ", r.head(), " bytes"), f.size)
	}
	if !r.holds() {
		if err := f.checkMarkers(r); err != nil {
			return r, err
		}
	}
	// A header that is out of place is so in every block. Fewer are damage, which may sway the counts below.
	if r.missing == nil || len(r.missing) >= max(r.layers, 2) {
		if err := f.checkVote(r); err != nil {
			return r, err
		}
	}
	if r.missing != nil {
		return r, f.missingAnchor(r.missing[0], sh.epsilon)
	}
	return r, nil
}

func (f *tokenFile) checkEpsilon(epsilon float32) error {
	first := f.bytes(0, headerBytes)
	if indexNonZero(first[2:]) < 0 && bf16At(first, 0) != 0 && !bytes.Equal(first, header(epsilon)) {
		return refuse(EpsilonMismatch, tokenOffset(0), fmt.Sprintf("the config's epsilon %g (% x)", epsilon, header(epsilon)[:2]),
			fmt.Sprintf("%.3g (% x)", bf16At(first, 0), first[:2]))
	}
	return nil
}

func (f *tokenFile) missingAnchor(offset int, epsilon float32) error {
	found := "the end of the file"
	if f.holds(offset, headerBytes) {
		there := f.bytes(offset, headerBytes)
		found = fmt.Sprintf("% x and %d zeros among the next 62 bytes", there[:2], bytes.Count(there[2:], []byte{0}))
	}
	return refuse(MissingAnchor, tokenOffset(offset), fmt.Sprintf("the header % x and 62 zeros", header(epsilon)[:2]), found)
}

// contrast words the difference from a reading that the file confirms.
func (r reading) contrast(confirmed reading) error {
	if r.gains != confirmed.gains {
		words := map[bool]string{true: "4 headers, with per-head gains", false: "2 headers, without per-head gains"}
		return refuse(QKNormDisagreement, "each block", words[r.gains]+", from the config", words[confirmed.gains])
	}
	return r.wrongMarkers(confirmed.markers)
}

func (r reading) wrongMarkers(found int) error {
	expected := "no marker, since the file's name is that of 1.8"
	if r.marked {
		expected = fmt.Sprintf("a marker in each of %d blocks, since the file's name is that of 1.9", r.layers)
	}
	return refuse(VersionDisagreement, "the Token file", expected, fmt.Sprint(found, " markers; the order of q and k is unknown"))
}

// checkMarkers explains a reading that fails by where the markers really are, if they explain it.
func (f *tokenFile) checkMarkers(r reading) error {
	if r.missing == nil {
		return r.wrongMarkers(r.markers)
	}
	found := f.find(r.geometry.marker(), f.size, 2*r.layers)
	var gaps []int
	for i := 1; i < len(found); i++ {
		gaps = append(gaps, found[i]-found[i-1])
	}
	switch gaps = slices.Compact(gaps); {
	case len(found) > 0 && len(found) < r.layers:
		return r.wrongMarkers(len(found))
	case len(gaps) > 1:
		return refuse(UnsupportedKind, "the Token file", "equal blocks", fmt.Sprintf("markers that lie %d and %d bytes apart", gaps[0], gaps[1]))
	case len(gaps) == 1 && gaps[0] != r.stride:
		return refuse(StrideDisagreement, "the markers", fmt.Sprint("the computed stride ", r.stride), gaps[0])
	}
	return nil
}

func (f *tokenFile) checkVote(r reading) error {
	// Imitations can make a distance of several blocks win, which says nothing against anchors that hold.
	l := r.layout
	if v := f.vote; v.stride != 0 && v.stride != l.stride && (r.missing != nil || v.stride%l.stride != 0) {
		return refuse(StrideDisagreement, "the anchors' vote", fmt.Sprint("the computed stride ", l.stride),
			fmt.Sprintf("%d, by %d of %d", v.stride, v.votes, v.pairs))
	}
	// Where the vote abstains and the anchors fail, nothing says that the blocks have this stride.
	found, ok := f.vote.innerHeaders(l.stride, l.layers)
	if ok && !slices.Equal(found, l.innerHeaders()) && (found != nil || f.vote.stride != 0) {
		return refuse(HeaderCount, "each block", fmt.Sprint("inner headers at ", l.innerHeaders()), found)
	}
	return nil
}
