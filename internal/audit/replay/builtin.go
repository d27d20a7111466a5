package replay

import (
	"encoding/json"
	"fmt"

	"github.com/idem-llm/idem/internal/audit/client"
	"github.com/idem-llm/idem/internal/audit/prose"
)

const (
	// An agent reports back and gets a new task every taskTurns turns, on average.
	taskTurns = 6
	// recentResults are spared by pruning.
	recentResults = 2
	taskWords     = 40
	remarkWords   = 12
)

// Shape sizes the built-in trace.
type Shape struct {
	Seed        uint64
	Agents      int
	Turns       int // of all agents together
	SystemWords int
	ResultWords int // of a tool's output, on average
	MaxTokens   int // of each answer
	PruneEvery  int // an agent's turns between two prunings of old tool output, on average; 0 never prunes
}

var builtinTools = []struct{ name, description, parameter string }{
	{"read_file", "Returns the text of a file.", "path"},
	{"run_tests", "Runs the tests of a file and returns their output.", "path"},
	{"find_callers", "Lists the code that uses a file.", "path"},
}

// Generate makes a trace of agents that take turns. The same shape gives the same trace.
func Generate(shape Shape) *Trace {
	trace := &Trace{Header: Header{
		Version: Version, System: "You are a coding agent.\n" + prose.New(shape.Seed, 0).Text(shape.SystemWords),
		Tools: make([]json.RawMessage, len(builtinTools)),
	}}
	for i, tool := range builtinTools {
		trace.Tools[i] = client.Tool(tool.name, tool.description, tool.parameter)
	}
	agents := make([]*author, min(shape.Agents, shape.Turns))
	for i := range agents {
		w := prose.New(shape.Seed, uint64(i)+1)
		agents[i] = &author{
			name: fmt.Sprint("agent-", i+1), shape: shape, prose: w,
			nextTask: w.Around(taskTurns), nextPruning: w.Around(shape.PruneEvery),
		}
	}
	for i := range shape.Turns {
		trace.Turns = append(trace.Turns, agents[i%len(agents)].next())
	}
	return trace
}

// author writes one agent's turns.
type author struct {
	name    string
	shape   Shape
	prose   *prose.Writer
	history []client.Message
	results []int // the messages with tool output that is not yet pruned

	turn, nextTask, nextPruning int
}

func (a *author) next() Turn {
	turn, w := Turn{Agent: a.name, MaxTokens: a.shape.MaxTokens}, a.prose
	task := func() client.Message {
		return client.Message{Role: "user", Content: fmt.Sprintf("Task for %s: %s", a.name, w.Text(w.Around(taskWords)))}
	}
	if a.shape.PruneEvery > 0 && a.turn >= a.nextPruning && len(a.results) > recentResults {
		turn.Replace, a.nextPruning = a.prune(), a.turn+w.Around(a.shape.PruneEvery)
	}
	// The history has its own words for the assistant's turn, as when a client serialises it anew.
	reply := client.Message{Role: "assistant", Content: w.Text(w.Around(remarkWords))}
	switch {
	case a.turn == 0:
		turn.Append = []client.Message{task()}
	case a.turn >= a.nextTask:
		turn.Append, a.nextTask = []client.Message{reply, task()}, a.turn+w.Around(taskTurns)
	default:
		id, tool := fmt.Sprintf("call%05d", a.turn), builtinTools[a.turn%len(builtinTools)]
		reply.ToolCalls = []client.ToolCall{client.Call(id, tool.name, tool.parameter, w.Path())}
		turn.Append = []client.Message{reply, {Role: "tool", ToolCallID: id, Content: w.Text(w.Around(a.shape.ResultWords))}}
		a.results = append(a.results, len(a.history)+1)
	}
	a.history, _ = turn.apply(a.history)
	a.turn++
	return turn
}

func (a *author) prune() map[int]client.Message {
	old := len(a.results) - recentResults
	replaced := map[int]client.Message{}
	for _, i := range a.results[:old] {
		m := a.history[i]
		m.Content = "[old output removed]"
		replaced[i] = m
	}
	a.results = a.results[old:]
	return replaced
}
