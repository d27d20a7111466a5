package verify

import (
	"context"
	"log/slog"
	"sync"
)

// onceHandler drops a message that it has passed on before. A warning about a template would otherwise
// come with each of some hundred requests.
type onceHandler struct {
	slog.Handler
	seen *sync.Map
}

func (h onceHandler) Handle(ctx context.Context, record slog.Record) error {
	if _, again := h.seen.LoadOrStore(record.Message, true); again {
		return nil
	}
	return h.Handler.Handle(ctx, record)
}
