package chat

import (
	"strings"

	"github.com/idem-llm/idem/internal/text/grammar"
)

// ReasoningEnd says where the reasoning ends, in bytes given to Write. Once it is over, as it is after Close,
// the tag that closed it lies from start to end; they are equal if there was none. Until then both count the
// bytes that are known not to be part of the answer.
func (p *Parser) ReasoningEnd() (start, end int, over bool) {
	if !p.answering {
		return p.consumed(), p.consumed(), p.closed
	}
	return p.closingStart, p.closingEnd, true
}

func (p *Parser) consumed() int { return p.written - len(p.pending) - len(p.tentative) }

func (p *Parser) beforeReasoning() bool {
	switch c := p.rules.format.openReasoning(p.pending); {
	case p.waits(c):
		return false
	case !c.failed:
		return p.afterTag(c.rest, p.reasoning)
	}
	p.state, p.answering = p.beforeAnswer, true
	return true
}

func (p *Parser) reasoning() bool {
	tag := p.rules.format.think.close
	at, found := findTag(p.pending, tag)
	if p.closed && !found {
		at = len(p.pending)
	}
	if p.rules.lastCalls != nil {
		if opening, opens := p.findOpening(p.pending[:min(at+maxOpening, len(p.pending))]); opening < at && (opens || !p.closed) {
			p.prose(ReasoningDelta, p.take(opening), "\n")
			return opens && p.tryCalls()
		}
	}
	p.prose(ReasoningDelta, p.take(at), "\n")
	return found && p.endReasoning(tag)
}

// endReasoning moves on to the answer, which follows tag at the start of the pending text.
func (p *Parser) endReasoning(tag string) bool {
	p.closingStart, p.closingEnd, p.answering = p.consumed(), p.consumed()+len(tag), true
	return p.afterTag(p.pending[len(tag):], p.beforeAnswer)
}

// tryCalls starts to hold back a call inside the reasoning. Models both draft calls there, and make them
// without closing it. Only the rest of the reply tells which: a call is meant if the reply ends with it.
func (p *Parser) tryCalls() bool {
	if p.recogniser == nil {
		p.recogniser = grammar.NewRecogniser(p.rules.lastCalls)
	}
	p.recogniser.Reset()
	p.state = p.tentativeCalls
	return true
}

func (p *Parser) tentativeCalls() bool {
	possible := p.recogniser.Write(p.pending)
	if possible && !p.closed {
		p.tentative, p.pending = append(p.tentative, p.pending...), ""
		return false
	}
	p.pending, p.tentative = string(p.tentative)+p.pending, nil
	if possible && !p.recogniser.Matches() {
		p.recogniser.Write(callClose) // a stop string may have taken it
	}
	if !p.recogniser.Matches() || p.cut {
		p.prose(ReasoningDelta, p.take(1), "\n")
		p.state = p.reasoning
		return true
	}
	p.endReasoning("")
	p.pending = strings.TrimSuffix(strings.TrimRight(p.pending, whitespace), p.rules.format.think.close)
	return true
}
