package engine

import (
	"sync"

	"github.com/idem-llm/idem/internal/base/quota"
	"github.com/idem-llm/idem/internal/text/sample"
)

const (
	// blockTokens is how many tokens share the allocations of a block.
	blockTokens = 64
	// freeBlocks is the backlog that is not charged, since any reader may be that far behind.
	freeBlocks = 2
	// blockBytes is a block's size without its log-probabilities, and logprobBytes that of a sample.Logprob.
	blockBytes, logprobBytes = 8*blockTokens + 64, 8
)

// Stream carries one request's tokens to one reader. A slow reader holds up nobody. What it has not read is
// charged to the request's account, and the request fails if that has no more to give.
type Stream struct {
	ready chan struct{} // holds a signal once there may be more to read
	done  chan struct{}

	account *quota.Account
	top     int // alternatives for each token

	mu          sync.Mutex
	first, last *block
	blocks      int
	read        int // of first

	result Result // set before done is closed
	err    error
}

type block struct {
	ids      [blockTokens]int32
	logprobs [blockTokens]float32
	tops     []sample.Logprob
	count    int
	charged  int64
	next     *block
}

func newStream(account *quota.Account, top int) *Stream {
	return &Stream{ready: make(chan struct{}, 1), done: make(chan struct{}), account: account, top: top}
}

// Next waits for the next token. It returns false once the request has ended and all are read.
func (s *Stream) Next() (Token, bool) {
	for {
		if t, ok := s.take(); ok {
			return t, true
		}
		select {
		case <-s.ready:
		case <-s.done:
			return s.take()
		}
	}
}

// Result waits for the request's end. Tokens need not have been read.
func (s *Stream) Result() (Result, error) {
	<-s.done
	return s.result, s.err
}

func (s *Stream) take() (Token, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.first
	if b == nil || s.read == b.count {
		return Token{}, false
	}
	t := Token{ID: b.ids[s.read], Logprob: b.logprobs[s.read], Top: s.topOf(b, s.read)}
	s.read++
	if s.read == blockTokens {
		s.account.Give(b.charged)
		s.first, s.read = b.next, 0
		s.blocks--
	}
	return t, true
}

func (s *Stream) topOf(b *block, i int) []sample.Logprob {
	return b.tops[i*s.top : (i+1)*s.top : (i+1)*s.top]
}

// reserve makes room for the next token, and returns the place for its alternatives.
func (s *Stream) reserve() ([]sample.Logprob, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last != nil && s.last.count < blockTokens {
		return s.topOf(s.last, s.last.count), nil
	}
	b := new(block)
	if s.blocks >= freeBlocks {
		b.charged = int64(blockBytes + blockTokens*s.top*logprobBytes)
		if err := s.account.TryTake(b.charged); err != nil {
			return nil, err
		}
	}
	if s.top > 0 {
		b.tops = make([]sample.Logprob, blockTokens*s.top)
	}
	if s.first == nil {
		s.first = b
	} else {
		s.last.next = b
	}
	s.last = b
	s.blocks++
	return s.topOf(b, 0), nil
}

// emit follows reserve.
func (s *Stream) emit(id int32, logprob float32) {
	s.mu.Lock()
	b := s.last
	b.ids[b.count], b.logprobs[b.count] = id, logprob
	b.count++
	s.mu.Unlock()
	signal(s.ready)
}

func (s *Stream) end(result Result, err error) {
	s.result, s.err = result, err
	close(s.done)
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
