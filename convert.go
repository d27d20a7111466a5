package idem

import "github.com/idem-llm/idem/internal/text/chat"

// The conversions between the public types and chat's share all strings and JSON with their source.

func (c *Conversation) request() *chat.Request {
	return &chat.Request{
		Messages: convertAll(c.Messages, Message.internal), Tools: convertAll(c.Tools, Tool.internal),
		ToolChoice: chat.ToolChoice{Mode: chat.ChoiceMode(c.ToolChoice.Mode), Name: c.ToolChoice.Name, Namespace: c.ToolChoice.Namespace},
		Thinking:   chat.Thinking{Mode: chat.ThinkingMode(c.Thinking.Mode), Effort: c.Thinking.Effort, Budget: c.Thinking.Budget},
		Response:   c.Response.internal(), TemplateArgs: c.TemplateArgs.value,
		SingleCall: c.SingleCall, Continue: c.Continue, NoGenerationPrompt: c.NoGenerationPrompt,
	}
}

func (m Message) internal() chat.Message {
	return chat.Message{
		Role: chat.Role(m.Role), Name: m.Name, Reasoning: m.Reasoning, ToolCallID: m.ToolCallID,
		Content:   convertAll(m.Content, func(p Part) chat.Part { return chat.Part{Text: p.Text, Media: p.Media, Data: p.Data} }),
		ToolCalls: convertAll(m.ToolCalls, ToolCall.internal),
	}
}

func (t Tool) internal() chat.Tool {
	return chat.Tool{
		Name: t.Name, Namespace: t.Namespace, Description: t.Description, Parameters: t.Parameters.value,
		Strict: t.Strict, Custom: t.Custom, Deferred: t.Deferred, Definition: t.Definition.value,
	}
}

func (c ToolCall) internal() chat.ToolCall {
	return chat.ToolCall{ID: c.ID, Name: c.Name, Namespace: c.Namespace, Arguments: c.Arguments, Custom: c.Custom}
}

func (f ResponseFormat) internal() chat.ResponseFormat {
	return chat.ResponseFormat{Kind: chat.ResponseKind(f.Kind), Schema: f.Schema.value, Strict: f.Strict, Regex: f.Pattern, Choices: f.Choices}
}

func publicDelta(e chat.Event) Delta {
	return Delta{Kind: EventKind(e.Kind), Text: e.Text, Index: e.Index, Call: publicCall(e.Call)}
}

func publicCall(c chat.ToolCall) ToolCall {
	return ToolCall{ID: c.ID, Name: c.Name, Namespace: c.Namespace, Arguments: c.Arguments, Custom: c.Custom}
}

func convertAll[From, To any](items []From, convert func(From) To) []To {
	if len(items) == 0 {
		return nil
	}
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}
