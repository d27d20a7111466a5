package engine

import "sync"

// Stream carries one request's tokens to one reader. It buffers without bound, so a slow reader
// holds up nobody.
type Stream struct {
	ready chan struct{} // holds a signal once there may be more to read
	done  chan struct{}

	mu     sync.Mutex
	tokens []Token
	read   int

	result Result // set before done is closed
	err    error
}

func newStream() *Stream {
	return &Stream{ready: make(chan struct{}, 1), done: make(chan struct{})}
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
	if s.read == len(s.tokens) {
		return Token{}, false
	}
	t := s.tokens[s.read]
	if s.read++; s.read == len(s.tokens) {
		s.tokens, s.read = s.tokens[:0], 0
	}
	return t, true
}

func (s *Stream) emit(t Token) {
	s.mu.Lock()
	s.tokens = append(s.tokens, t)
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
