package responses

import (
	"slices"
	"strconv"
	"strings"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/base/lru"
)

const (
	maxStoreBytes = 64 << 20
	// storeShare leaves nearly all of the requests' memory to those in progress.
	storeShare = 16
	// overheadBytes stands for the structure around each text, so that empty ones are bounded too.
	overheadBytes = 256
	// schemaGrowth is how much larger a parsed schema is than its text.
	schemaGrowth = 16
)

// record is a finished response. It is never changed.
type record struct {
	id     string
	input  []idem.Message
	output []idem.Message // one for each item
	tools  []idem.Tool    // those that items added
	effort string         // as items set it
	bytes  int
}

// store keeps the records that were used last.
type store struct{ records lru.Cache[string, *record] }

// StoreBytes is the part of the plan's memory for requests that stored responses may take.
func StoreBytes(plan idem.MemoryPlan) int { return int(min(plan.Requests/storeShare, maxStoreBytes)) }

func newStore() *store { return new(store) }

// put stores a copy of a record, and reports whether it fits in the limit.
func (s *store) put(r record, limit int) bool {
	r.bytes = size(r.input...) + size(r.output...) + len(r.effort)
	for _, tool := range r.tools {
		r.bytes += overheadBytes + len(tool.Description) + schemaGrowth*len(tool.Parameters.String())
	}
	if r.bytes > limit {
		return false
	}
	r.input, r.output, r.tools, r.effort = detach(r.input), detach(r.output), detachTools(r.tools), strings.Clone(r.effort)
	s.records.Put(r.id, &r, int64(r.bytes), int64(limit))
	return true
}

func (s *store) get(id string) *record {
	r, _ := s.records.Get(id)
	return r
}

// itemID names an output item after its response, so that the store needs no second index.
func itemID(prefix, responseID string, index int) string {
	return prefix + "_" + strings.TrimPrefix(responseID, responsePrefix) + "_" + strconv.Itoa(index)
}

// item returns the output item that itemID named.
func (s *store) item(id string) (idem.Message, bool) {
	_, rest, _ := strings.Cut(id, "_")
	response, digits, _ := strings.Cut(rest, "_")
	index, err := strconv.Atoi(digits)
	r := s.get(responsePrefix + response)
	if r == nil || err != nil || index < 0 || index >= len(r.output) {
		return idem.Message{}, false
	}
	return r.output[index], true
}

// detach copies messages. A decoded string is a part of its request's text, and would keep all of that
// in memory, images included, beyond what size counts.
func detach(messages []idem.Message) []idem.Message {
	copies := make([]idem.Message, len(messages))
	for i, m := range messages {
		c := &copies[i]
		c.Role, c.Reasoning, c.ToolCallID = idem.Role(strings.Clone(string(m.Role))), strings.Clone(m.Reasoning), strings.Clone(m.ToolCallID)
		for _, part := range m.Content {
			c.Content = append(c.Content, idem.Part{Text: strings.Clone(part.Text), Media: strings.Clone(part.Media), Data: strings.Clone(part.Data)})
		}
		for _, call := range m.ToolCalls {
			call.ID, call.Arguments = strings.Clone(call.ID), strings.Clone(call.Arguments)
			call.Name, call.Namespace = strings.Clone(call.Name), strings.Clone(call.Namespace)
			c.ToolCalls = append(c.ToolCalls, call)
		}
	}
	return copies
}

// withoutImageData returns what a model that reads no images needs of messages.
func withoutImageData(messages []idem.Message) []idem.Message {
	messages = slices.Clone(messages)
	for i := range messages {
		parts := slices.Clone(messages[i].Content)
		for j := range parts {
			parts[j].Data = ""
		}
		messages[i].Content = parts
	}
	return messages
}

func detachTools(tools []idem.Tool) (copies []idem.Tool) {
	for _, tool := range tools {
		tool.Name, tool.Namespace, tool.Description = strings.Clone(tool.Name), strings.Clone(tool.Namespace), strings.Clone(tool.Description)
		_ = tool.Parameters.UnmarshalJSON([]byte(tool.Parameters.String())) // it was parsed before
		copies = append(copies, tool)
	}
	return copies
}

func size(messages ...idem.Message) int {
	bytes := 0
	for _, m := range messages {
		bytes += overheadBytes + len(m.Reasoning) + len(m.ToolCallID)
		for _, part := range m.Content {
			bytes += overheadBytes + len(part.Text) + len(part.Data)
		}
		for _, call := range m.ToolCalls {
			bytes += overheadBytes + len(call.ID) + len(call.Namespace) + len(call.Name) + len(call.Arguments)
		}
	}
	return bytes
}
