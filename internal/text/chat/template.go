package chat

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/idem-llm/idem/internal/base/jsonv"
	"github.com/idem-llm/idem/internal/text/jinja"
	"github.com/idem-llm/idem/internal/text/tokenizer"
)

// Options are what a template needs from outside a request.
type Options struct {
	BOS, EOS string           // the spellings of bos_token and eos_token
	Now      func() time.Time // the clock of strftime_now; time.Now if nil
}

// Template is a model's chat template and the output format that it teaches. It is safe for concurrent use.
type Template struct {
	jinja  *jinja.Template
	opts   Options
	format format

	toolUse  *Template // serves the requests that have tools, if set
	unusable error     // why this one of a model's templates serves none
}

// Prompt is a rendered request.
type Prompt struct {
	Text  string
	Plain []tokenizer.Range // the parts of Text that came from the request and hold no control token
	Notes []string          // what was left out or cannot be honoured, for the log

	format   *format
	noted    map[string]bool
	tools    []offeredTool
	thinking thinkingState
	// shunThinking is set when thinking is off, but nothing in Text tells the model so.
	shunThinking bool
	prefix       string // the start of the reply, if Text ends in it
	// rewritable counts the assistant turns since the last user message. Templates render those
	// differently once another user message follows.
	rewritable int
}

// NewTemplate compiles a template's Jinja source.
func NewTemplate(source string, opts Options) (*Template, error) {
	compiled, err := jinja.Parse(source)
	if err != nil {
		return nil, fmt.Errorf("chat template: %w", err)
	}
	if opts.Now == nil {
		opts.Now = time.Now
	}
	t := &Template{jinja: compiled, opts: opts}
	t.format = t.detectFormat(source)
	return t, nil
}

// NewNamedTemplates compiles a model's templates, by name. As in transformers, a request with tools gets
// "tool_use" if there is one, and any other gets "default". It is an error if neither can be used.
func NewNamedTemplates(sources map[string]string, opts Options) (*Template, error) {
	compile := func(name string) *Template {
		t, err := NewTemplate(sources[name], opts)
		if sources[name] == "" {
			err = fmt.Errorf("none of the model's chat templates %q is named %q", slices.Sorted(maps.Keys(sources)), name)
		}
		if err != nil {
			return &Template{format: format{calls: jsonInTags}, unusable: err}
		}
		return t
	}
	t := compile("default")
	if sources["tool_use"] != "" {
		t.toolUse = compile("tool_use")
	}
	if t.unusable != nil && (t.toolUse == nil || t.toolUse.unusable != nil) {
		return nil, t.unusable
	}
	return t, nil
}

// continueMark is put after the text to continue, to find where the template printed that. Its final space
// shows whether the template trims.
const continueMark = "\uE000continue\uE000 "

// Render normalises the request's history and renders it. Its error is always a *RequestError.
func (t *Template) Render(req *Request) (*Prompt, error) {
	if t.toolUse != nil && len(req.Tools) > 0 {
		return t.toolUse.Render(req)
	}
	if t.unusable != nil {
		return nil, refuse("messages", "%v", t.unusable)
	}
	p := &Prompt{format: &t.format, noted: map[string]bool{}}
	messages, err := p.normalise(req.Messages, t.format.oneCallPerTurn)
	if err != nil {
		return nil, err
	}
	if err := p.offer(req, t.format); err != nil {
		return nil, err
	}
	if err := checkTemplateArgs(req.TemplateArgs); err != nil {
		return nil, err
	}
	last := &messages[len(messages)-1]
	continuing, prefix := req.Continue && last.role == Assistant, last.text
	if continuing && len(last.calls) > 0 {
		return nil, refuse("messages", "the last assistant message has tool calls, so it cannot be continued; add their results")
	}
	if continuing {
		last.text += continueMark
	}
	opening := !continuing && !req.NoGenerationPrompt
	out, err := t.runRequest(req, messages, p, opening)
	if err != nil {
		return nil, refuse("messages", "chat template: %v", err)
	}
	p.Text = out.Text
	switch {
	case continuing:
		if p.Text, err = cutAtMark(out.Text); err != nil {
			return nil, err
		}
		if p.prefix = prefix; !strings.HasSuffix(p.Text, prefix) {
			p.prefix = strings.TrimSpace(prefix)
		}
		p.thinking = t.format.thinkingAfterPrefix(prefix)
	case opening:
		p.openThinking(t.format, req.Thinking.Mode)
	}
	for _, span := range out.Data {
		if span.Start < len(p.Text) {
			p.Plain = append(p.Plain, tokenizer.Range{Start: span.Start, End: min(span.End, len(p.Text))})
		}
	}
	p.rewritable = turnsSinceUser(messages, continuing)
	return p, nil
}

func checkTemplateArgs(args jsonv.Value) error {
	if kind := args.Kind(); kind != jsonv.Object && kind != jsonv.Null && kind != jsonv.Absent {
		return refuse("chat_template_kwargs", "chat_template_kwargs must be an object, found %s", kind)
	}
	for _, name := range []string{"messages", "tools", "add_generation_prompt"} {
		if !args.Get(name).IsZero() {
			return refuse("chat_template_kwargs", "chat_template_kwargs may not set %s; use the request's own field", name)
		}
	}
	return nil
}

func (t *Template) runRequest(req *Request, messages []message, p *Prompt, opening bool) (jinja.Output, error) {
	args := req.TemplateArgs.Members()
	if mode := req.Thinking.Mode; mode != ThinkingDefault {
		args = slices.Concat([]jsonv.Member{{Key: "enable_thinking", Value: jsonv.NewBool(mode == ThinkingOn)}}, args)
	}
	if req.Thinking.Effort == "" {
		return t.run(messages, p.tools, opening, args)
	}
	// Each template knows its own few efforts, and agents send theirs whatever the model.
	effort := []jsonv.Member{stringMember("reasoning_effort", req.Thinking.Effort)}
	out, err := t.run(messages, p.tools, opening, append(effort, args...))
	if !errors.As(err, new(*jinja.RaisedError)) {
		return out, err
	}
	p.notef("the chat template rejects reasoning effort %.40q, so its default is used", req.Thinking.Effort)
	return t.run(messages, p.tools, opening, args)
}

// roleNames are trusted wherever they come from, since templates spell control tokens as '<|' + role + '|>'.
var roleNames = []string{string(System), string(User), string(Assistant), string(ToolResult)}

// run calls the template with the variables that transformers passes. Later args override earlier ones.
func (t *Template) run(messages []message, tools []offeredTool, opening bool, args []jsonv.Member) (jinja.Output, error) {
	vars := []jsonv.Member{
		{Key: "add_generation_prompt", Value: jsonv.NewBool(opening)},
		{Key: "documents", Value: jsonv.NewNull()},
	}
	if t.opts.BOS != "" {
		vars = append(vars, stringMember("bos_token", t.opts.BOS))
	}
	if t.opts.EOS != "" {
		vars = append(vars, stringMember("eos_token", t.opts.EOS))
	}
	data := []jsonv.Member{{Key: "messages", Value: arrayOf(messages, message.json)}, {Key: "tools", Value: jsonv.NewNull()}}
	if listed := slices.DeleteFunc(slices.Clone(tools), func(t offeredTool) bool { return t.Deferred }); len(listed) > 0 {
		data[1].Value = arrayOf(listed, offeredTool.json)
	}
	return t.jinja.Render(jinja.Input{Vars: vars, Data: append(data, args...), Keywords: roleNames, Now: t.opts.Now()})
}

func cutAtMark(text string) (string, error) {
	at := strings.LastIndex(text, strings.TrimSpace(continueMark))
	switch {
	case at < 0:
		return "", refuse("messages", "the chat template does not print the last assistant message, so it cannot be continued")
	case strings.HasPrefix(text[at:], continueMark):
		return text[:at], nil
	}
	return strings.TrimRightFunc(text[:at], unicode.IsSpace), nil
}

// openThinking reads from the end of the generation prompt where the reply starts.
func (p *Prompt) openThinking(f format, mode ThinkingMode) {
	switch end := strings.TrimRight(p.Text, whitespace); {
	case f.think.open == "" || strings.HasSuffix(end, f.think.close):
		p.thinking = thinkingOver
	case !strings.HasSuffix(end, f.think.open) && mode == ThinkingOff:
		p.thinking, p.shunThinking = thinkingOver, true
	case !strings.HasSuffix(end, f.think.open):
		p.thinking = thinkingPossible
	case mode == ThinkingOff: // the template has no switch of its own
		p.Text += f.think.ending()
		p.thinking = thinkingOver
	default:
		p.thinking = thinkingOpen
	}
}

func turnsSinceUser(messages []message, continuing bool) int {
	if continuing {
		messages = messages[:len(messages)-1]
	}
	turns := 0
	for _, m := range slices.Backward(messages) {
		if m.role == User {
			break
		}
		if m.role == Assistant {
			turns++
		}
	}
	return turns
}

func (p *Prompt) notef(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !p.noted[note] {
		p.Notes, p.noted[note] = append(p.Notes, note), true
	}
}

func stringMember(key, value string) jsonv.Member {
	return jsonv.Member{Key: key, Value: jsonv.NewString(value)}
}

func arrayOf[T any](items []T, convert func(T) jsonv.Value) jsonv.Value {
	values := make([]jsonv.Value, len(items))
	for i, item := range items {
		values[i] = convert(item)
	}
	return jsonv.NewArray(values...)
}
