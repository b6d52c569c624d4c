package drain

import (
	"context"

	"github.com/nodeagent/nodeagent/internal/trigger"
)

// Renew is Notify for a trigger that asks anew: it gets a new deadline, and another drain if its
// last has ended, with no undo between. Renew returns once the notice has been taken in.
func (d *Drainer) Renew(ctx context.Context, n trigger.Notice) {
	taken := make(chan struct{})
	d.postNotice(func(ctx context.Context) {
		defer close(taken)
		_, repeat := d.notices[n.Source]
		delete(d.notices, n.Source)
		if repeat && d.draining() && !d.notices.anyForced() {
			d.notices.add(n, d.options.Timeout(n.Source))
			d.drain(ctx)
			return
		}
		d.join(ctx, n)
	})
	select {
	case <-taken:
	case <-ctx.Done():
	}
}
