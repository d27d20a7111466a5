package chat

// noResult stands for a missing result where a later one would take its place.
const noResult = "[this call has no result]"

// matchResults puts each result after the turn that made its call, in the order of that turn's calls, since
// most templates print no ids. A result whose id names no call answers the first open call before it.
func matchResults(messages []message) []message {
	type slot struct{ turn, call int }
	open := map[string][]slot{}                  // by id, the unanswered calls of the last turn to use it
	answers := make([][]*message, len(messages)) // by turn and call
	extra := make([][]*message, len(messages))   // by the turn before them, results with no call of their own
	turn := 0                                    // the last message that is not a result
	for i := range messages {
		m := &messages[i]
		switch slots := open[m.callID]; {
		case m.role != ToolResult || i == 0:
			turn, answers[i] = i, make([]*message, len(m.calls))
			for _, call := range m.calls {
				open[call.ID] = nil
			}
			for j, call := range m.calls {
				open[call.ID] = append(open[call.ID], slot{i, j})
			}
		case len(slots) > 0 && m.callID != "":
			answers[slots[0].turn][slots[0].call], open[m.callID] = m, slots[1:]
		default:
			extra[turn] = append(extra[turn], m)
		}
	}
	out := make([]message, 0, len(messages))
	for i, m := range messages {
		if m.role == ToolResult && i > 0 {
			continue
		}
		results, free := answers[i], 0
		for _, result := range extra[i] {
			for free < len(m.calls) && results[free] != nil {
				free++
			}
			if _, answered := open[result.callID]; free < len(m.calls) && (!answered || result.callID == "") {
				results[free] = result
			} else {
				results = append(results, result)
			}
		}
		last := len(results)
		for last > 0 && results[last-1] == nil {
			last--
		}
		out = append(out, m)
		for j, result := range results[:last] {
			if result == nil {
				call := m.calls[j]
				result = &message{role: ToolResult, text: noResult, callID: call.ID, name: offeredName(call.Namespace, call.Name), index: m.index}
			}
			out = append(out, *result)
		}
	}
	return out
}
