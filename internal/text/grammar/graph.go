package grammar

import "slices"

// partsOf returns the rules that a rule is made of, and how many of them must match some text for it to.
func partsOf(r Rule) (parts []Rule, need int) {
	switch r := r.(type) {
	case *sequence:
		return r.parts, len(r.parts)
	case *choice:
		return r.options, 1
	case *repeat:
		return []Rule{r.body}, int(min(r.min, 1))
	case *shared:
		return []Rule{r.body}, 1
	case *watched:
		return []Rule{r.body}, 1
	case *members:
		return []Rule{r.needs}, 1
	}
	return nil, 0
}

// visit calls f once for each rule that root leads to.
func visit(root Rule, f func(Rule)) {
	seen := map[Rule]bool{root: true}
	for stack := []Rule{root}; len(stack) > 0; {
		r := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		f(r)
		parts, _ := partsOf(r)
		for _, part := range parts {
			if !seen[part] {
				seen[part] = true
				stack = append(stack, part)
			}
		}
	}
}

// prune removes the options that match no text, such as an object that requires
// itself, so that a matcher never enters a dead end. It reports whether the
// root matches any.
func prune(root Rule) bool {
	missing := map[Rule]int{} // how many more of its parts must prove possible
	users := map[Rule][]Rule{}
	var possible []Rule
	visit(root, func(r Rule) {
		parts, need := partsOf(r)
		missing[r] = need
		if need == 0 {
			possible = append(possible, r)
		}
		for _, part := range parts {
			users[part] = append(users[part], r)
		}
	})
	for ; len(possible) > 0; possible = possible[1:] {
		for _, user := range users[possible[0]] {
			missing[user]--
			if missing[user] == 0 {
				possible = append(possible, user)
			}
		}
	}
	// Rules that schemas share have no impossible part, and so are not written to.
	impossible := func(r Rule) bool { return missing[r] > 0 }
	for r := range missing {
		switch r := r.(type) {
		case *choice:
			if slices.ContainsFunc(r.options, impossible) {
				r.options = slices.DeleteFunc(r.options, impossible)
			}
		case *repeat:
			if impossible(r.body) {
				r.max = 0
			}
		case *members:
			r.dropImpossible(impossible)
		}
	}
	return !impossible(root)
}

// bytesOf estimates the memory that a rule holds.
func bytesOf(root Rule) (bytes int) {
	patterns := map[*dfa]bool{}
	visit(root, func(r Rule) {
		parts, _ := partsOf(r)
		bytes += 64 + 24*len(parts)
		switch r := r.(type) {
		case *literals:
			bytes += textBytes(r.texts)
		case *members:
			bytes += 128 + textBytes(r.keys) + 24*len(r.keys)
		case *number:
			bytes += r.bytes()
		case *lazy:
			bytes += r.bytes
		case *characters:
			bytes += 192 + len(r.open) + len(r.nearest)*(48+5*len(r.open))
			if !patterns[r.pattern] {
				patterns[r.pattern] = true
				bytes += r.pattern.bytes()
			}
		}
	})
	return bytes
}

func textBytes(texts []string) (bytes int) {
	for _, text := range texts {
		bytes += 40 + len(text) + len(text)/8
	}
	return bytes
}
