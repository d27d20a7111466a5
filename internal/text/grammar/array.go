package grammar

func (c *compiler) array(s shape) Rule {
	count, fixed := anyCount, int32(1)
	for _, n := range s {
		count, fixed = count.intersect(n.itemCount), max(fixed, int32(len(n.prefixItems)))
	}
	if count.min > count.max {
		return nothing
	}
	item := func(i int32) Rule {
		var nodes []*node
		for _, n := range s {
			if int(i) < len(n.prefixItems) {
				nodes = append(nodes, n.prefixItems[i])
			} else if n.items != nil {
				nodes = append(nodes, n.items)
			}
		}
		return c.value(nodes...)
	}
	if count.max == 0 {
		return bracketed("[", nothing, true, "]")
	}
	fixed = min(fixed, count.max)
	rest := repeatWithin(Sequence(comma, item(fixed)), count.less(fixed))
	for i := fixed - 1; i > 0; i-- {
		rest = Sequence(comma, item(i), rest)
		if i >= count.min {
			rest = Optional(rest)
		}
	}
	return bracketed("[", Sequence(item(0), rest), count.min == 0, "]")
}
