// Package api is what the HTTP dialects share. A dialect decodes a body into a Request, whose Encoder
// words the reply; the server does everything in between. No dialect reads another's wire format.
package api

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/idem-llm/idem"
)

// Dialect is the wire format of one route.
type Dialect interface {
	// Decode reads a request's body. The result counts only if the body's Err is nil afterwards.
	Decode(*Fields) *Request
	// ErrorBody returns the JSON body that reports an error.
	ErrorBody(*Error) any
}

// Request is a decoded request.
type Request struct {
	Conversation *idem.Conversation
	Prompts      []Prompt // raw, instead of a conversation; each gets Settings.Choices answers

	Settings idem.Settings
	Stream   bool
	Lines    bool // a stream is lines of JSON, and not server-sent events
	// Immediate, if set, gives the whole reply, and nothing is generated.
	Immediate func(*Exchange) any
	// FormatParam is the field that constrains the answer, for errors that name it.
	FormatParam string
	// StreamsOverflow reports a streamed request's context overflow by Start and Fail instead of by a
	// status, for clients that look for it only there.
	StreamsOverflow bool
	// Notes say what was left out of the request. They are logged, so they quote none of its text.
	Notes []string

	NewEncoder func(*Exchange) Encoder
}

// Prompt is Gap or Tokens if one is set, else Text.
type Prompt struct {
	Gap    *idem.Gap
	Tokens []int32
	Text   string
	NoBOS  bool // before Text, even if the model expects one
}

// Encoder words one reply. The server calls either Collect for each event and then Whole; or Start, then any
// mix of Event and KeepAlive, then End or Fail.
type Encoder interface {
	// Collect takes an event of a reply that is not streamed. It returns the bytes that it has added to
	// its memory, other than for text.
	Collect(idem.Event) int
	// Whole returns the body of such a reply, for WriteJSON.
	Whole(*idem.Reply) any

	Start(*EventWriter)
	Event(*EventWriter, idem.Event)
	// KeepAlive sends a real event that adds nothing. Clients do not count comment lines as progress.
	KeepAlive(*EventWriter)
	End(*EventWriter, *idem.Reply)
	Fail(*EventWriter, *Error)
}

// Exchange is what is known about a reply before its first token.
type Exchange struct {
	Model      *idem.Model
	Images     bool      // it or another model of the server reads them
	Prompts    [][]int32 // a conversation has one
	Cut        bool      // a gap's texts were cut
	Seed       int64
	Created    time.Time
	promptHash []byte
}

// NewID returns an identifier that no other reply has.
func NewID(prefix string) string { return prefix + rand.Text() }

// CallID names a tool call. It follows from the prompt and the seed, so that a replayed conversation
// has the same history, and differs between the turns of one.
func (x *Exchange) CallID(prefix string, choice, call int) string {
	if x.promptHash == nil {
		hash := sha256.New()
		_ = binary.Write(hash, binary.LittleEndian, x.Prompts[0]) // a hash takes every write
		x.promptHash = hash.Sum(nil)
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%x %d %d %d", x.promptHash, x.Seed, choice, call))
	return fmt.Sprintf("%s%x", prefix, sum[:12])
}

// Timings are a reply's costs, under llama.cpp's names.
type Timings struct {
	PromptN        int     `json:"prompt_n"`
	CacheN         int     `json:"cache_n"`
	PromptMS       float64 `json:"prompt_ms"`
	PredictedN     int     `json:"predicted_n"`
	PredictedMS    float64 `json:"predicted_ms"`
	DraftN         int     `json:"draft_n"`
	DraftNAccepted int     `json:"draft_n_accepted"`
}

// NewTimings words a reply's usage.
func NewTimings(u idem.Usage) *Timings {
	milliseconds := func(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
	return &Timings{
		PromptN: u.ComputedTokens, CacheN: u.CachedTokens, PromptMS: milliseconds(u.PromptTime),
		PredictedN: u.GeneratedTokens, PredictedMS: milliseconds(u.GenerateTime),
		DraftN: u.DraftedTokens, DraftNAccepted: u.AcceptedTokens,
	}
}
