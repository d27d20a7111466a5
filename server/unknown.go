package server

import (
	"iter"
	"log/slog"
	"strings"
	"sync"
)

// Clients choose the names, so both their number and their length are bounded.
const (
	maxUnknownFields = 256
	maxFieldName     = 64
)

// unknownFields logs each field that the server ignores, once.
type unknownFields struct {
	mu   sync.Mutex
	seen map[string]bool
}

func (u *unknownFields) log(logger *slog.Logger, route string, names iter.Seq[string]) {
	for name := range names {
		name = strings.Clone(name[:min(len(name), maxFieldName)]) // or it would hold the whole body
		switch count := u.add(name); {
		case count > maxUnknownFields:
			return
		case count == maxUnknownFields:
			logger.Warn("ignoring an unknown field; no further ones are logged", "field", name, "route", route)
		case count > 0:
			logger.Warn("ignoring an unknown field", "field", name, "route", route)
		}
	}
}

// add returns which name this is, counting from 1, or 0 if it is not new.
func (u *unknownFields) add(name string) int {
	u.mu.Lock()
	defer u.mu.Unlock()
	switch {
	case len(u.seen) == maxUnknownFields:
		return maxUnknownFields + 1
	case u.seen[name]:
		return 0
	case u.seen == nil:
		u.seen = map[string]bool{}
	}
	u.seen[name] = true
	return len(u.seen)
}
