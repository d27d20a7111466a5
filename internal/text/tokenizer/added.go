package tokenizer

// addedTokens is a trie of the tokens that are cut out of a text before
// anything else happens to it.
type addedTokens struct {
	begins [256]bool
	edges  map[addedEdge]int32
	nodes  []addedNode
}

type addedEdge struct {
	from int32
	by   byte
}

type addedNode struct {
	token   int32 // None if no token ends here
	control bool
}

func newAddedTokens(v *vocabulary) addedTokens {
	a := addedTokens{edges: map[addedEdge]int32{}, nodes: []addedNode{{token: None}}}
	for id, kind := range v.types {
		control, text := int32(kind) == TypeControl, v.bytes(int32(id))
		if !control && int32(kind) != TypeUserDefined || len(text) == 0 {
			continue
		}
		a.begins[text[0]] = true
		at := int32(0)
		for _, b := range text {
			next, ok := a.edges[addedEdge{at, b}]
			if !ok {
				next = int32(len(a.nodes))
				a.edges[addedEdge{at, b}] = next
				a.nodes = append(a.nodes, addedNode{token: None})
			}
			at = next
		}
		a.nodes[at] = addedNode{int32(id), control}
	}
	return a
}

// longest returns the longest added token that text starts with and its length,
// which is zero if there is none. A control token must fit in the first trusted bytes.
func (a *addedTokens) longest(text string, trusted int) (token int32, length int) {
	at := int32(0)
	for i := range len(text) {
		at = a.edges[addedEdge{at, text[i]}]
		if at == 0 {
			break
		}
		if node := a.nodes[at]; node.token != None && (!node.control || i < trusted) {
			token, length = node.token, i+1
		}
	}
	return token, length
}

// find returns the added token for exactly this text, or None.
func (a *addedTokens) find(text string) int32 {
	if token, n := a.longest(text, len(text)); n > 0 && n == len(text) {
		return token
	}
	return None
}
