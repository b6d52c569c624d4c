package traffic

import (
	"context"
	"time"

	"github.com/nodeagent/nodeagent/internal/disconnect"
)

// ClosePooled has the entrance's kept-alive connections closed between two requests, from the given
// time until ctx ends. The entrance must go on being judged, as the readings find the connections.
func (w *Watcher) ClosePooled(ctx context.Context, entrance Entrance, from time.Time) *disconnect.Pool {
	pool := w.poolCloser.Open(ctx, from)
	w.mu.Lock()
	defer w.mu.Unlock()
	if entry := w.entrances[entrance.Name]; entry != nil {
		entry.pool = pool
	}
	return pool
}
