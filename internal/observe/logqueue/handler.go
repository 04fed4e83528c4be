package logqueue

import (
	"context"
	"log/slog"
	"time"
)

// closeLimit is how long the end of a log waits for its reader.
const closeLimit = time.Second

// Wrap returns a logger that queues its records for another, and a function that ends it within a second.
// Records are formatted later, in another goroutine, so the values in them must not change.
// A nil logger discards, and one that queues already is returned as it is.
func Wrap(logger *slog.Logger) (queued *slog.Logger, end func()) {
	if logger == nil {
		return slog.New(slog.DiscardHandler), func() {}
	}
	next := logger.Handler()
	if _, ok := next.(*handler); ok {
		return logger, func() {}
	}
	queue := NewQueue(record.write, func(count int) {
		logger.Error("records were dropped, because the log was not read in time", "dropped", count)
	})
	return slog.New(&handler{next, queue}), func() { queue.Close(closeLimit) }
}

type handler struct {
	next  slog.Handler
	queue *Queue[record]
}

type record struct {
	slog.Record
	ctx context.Context
	to  slog.Handler
}

func (r record) write() { _ = r.to.Handle(r.ctx, r.Record) } // slog.Logger ignores this error too.

func (h *handler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.next.Enabled(ctx, level)
}

func (h *handler) Handle(ctx context.Context, r slog.Record) error {
	h.queue.Put(record{r.Clone(), ctx, h.next})
	return nil
}

func (h *handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &handler{h.next.WithAttrs(attrs), h.queue}
}

func (h *handler) WithGroup(name string) slog.Handler {
	return &handler{h.next.WithGroup(name), h.queue}
}
