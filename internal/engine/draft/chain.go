package draft

// proposeChains drafts a token a pass for every want that is still going.
func (n *Neural) proposeChains(wants []Want) error {
	for step := 0; ; step++ {
		n.beginBatch()
		for i := range wants {
			if w := &wants[i]; len(w.Draft) == step && step < w.Depth {
				n.addLink(w)
			}
		}
		if len(n.members) == 0 {
			return nil
		}
		if err := n.program.Run(&n.batch, &n.outputs); err != nil {
			return err
		}
		n.hidden = n.hidden[:0]
		for i, w := range n.members {
			if w.extend(n.outputs.Logits[i]) && len(n.outputs.Results) > 0 {
				n.hidden = append(n.hidden, n.outputs.Results[0][i]...)
				w.hidden = n.hidden[len(n.hidden)-len(n.outputs.Results[0][i]):]
			}
		}
	}
}

func (n *Neural) addLink(w *Want) {
	first := len(n.tokens)
	if n.shape.Recurrent {
		// A draft pass leaves the slot alone, so the chain starts over. A few rows cost little more than one.
		n.tokens = append(append(n.tokens, w.Tokens[len(w.Tokens)-1]), w.Draft...)
		n.addRun(w, first, 0, 1)
		return
	}
	n.tokens = append(n.tokens, w.newest())
	n.addRun(w, first, len(w.Draft), 1).Hidden = w.hidden
}
