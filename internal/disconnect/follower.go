package disconnect

import (
	"context"
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/internal/conntrack"
)

const (
	// followInterval is the least rest after a round. One of followRest times its cost keeps it to a tenth of a core.
	followInterval = time.Millisecond
	followRest     = 9
	// A flow that has been still for slowAfter is read only every slowInterval, for the busy ones' sake.
	slowAfter, slowInterval = 100 * time.Millisecond, 15 * time.Millisecond
	// answerSpin is how long to wait for a flow's numbers without giving up the processor.
	answerSpin = 2 * time.Millisecond
)

// follower is the goroutine of a PoolCloser.
type follower struct {
	closer   *PoolCloser
	resetter resetter
	flows    []*pooledFlow
	rest     time.Duration
	fresh    conntrack.Flow
}

func (w *follower) run() {
	defer w.resetter.release()
	for anyLeft := true; anyLeft; time.Sleep(w.rest) {
		var done, offered []*pooledFlow
		var err error
		cost := w.closer.pacer.AtOnce(func() { done, err = w.round() })
		if err != nil {
			done, w.flows = append(done, w.flows...), nil
		}
		offered, anyLeft = w.closer.swap(done, err)
		w.flows, w.rest = append(w.flows, offered...), max(followInterval, followRest*cost)
	}
	ctx, cancel := context.WithTimeout(context.Background(), callLimit)
	defer cancel()
	_ = w.resetter.finish(ctx) // its Pools may have ended, and the last step closes what is left
}

// round reads every flow once, and returns those that need no more following.
func (w *follower) round() (done []*pooledFlow, err error) {
	// A close is finished even if its Pool ends, or the client would be left with a connection that leads nowhere.
	ctx, cancel := context.WithTimeout(context.Background(), callLimit)
	defer cancel()
	w.flows = slices.DeleteFunc(w.flows, func(f *pooledFlow) (isDone bool) {
		if err == nil {
			if isDone, err = w.follow(ctx, f); isDone {
				done = append(done, f)
			}
		}
		return isDone
	})
	if err != nil {
		return done, err
	}
	return done, w.resetter.progress(ctx)
}

func (w *follower) follow(ctx context.Context, f *pooledFlow) (done bool, err error) {
	if f.pool.hasEnded() {
		return true, nil
	}
	if f.readAt.Sub(f.movedAt) > slowAfter && time.Since(f.readAt) < slowInterval {
		return false, nil
	}
	if open, err := w.read(ctx, f); !open || !f.mayClose() {
		return !open || f.irregular, err
	}
	// With the packet socket's queue empty, the flow's answer will be first in it. That takes time, so look once more.
	if _, err := w.resetter.answerWaiting(); err != nil {
		return true, err
	}
	if open, err := w.read(ctx, f); !open || !f.mayClose() {
		return !open, err
	}
	return true, w.close(ctx, f)
}

func (w *follower) read(ctx context.Context, f *pooledFlow) (open bool, err error) {
	if found, err := w.resetter.table.Read(ctx, f.query, &w.fresh); !found || !w.fresh.Established() {
		return false, err
	}
	now := time.Now()
	gap := now.Sub(f.readAt)
	f.observe(&w.fresh, now, gap)
	if f.movedAt.Equal(now) && gap > max(blindAfter, 4*w.rest) {
		f.forgetProof()
	}
	f.readAt = now
	return true, nil
}

// mayClose hurries in the last third of the Pool's time.
func (f *pooledFlow) mayClose() bool {
	end, ends := f.pool.ctx.Deadline()
	hurry := ends && end.Sub(f.readAt) < end.Sub(f.pool.from)/3
	return f.readAt.After(f.pool.from) && f.betweenRequests(f.readAt, hurry)
}

func (w *follower) close(ctx context.Context, f *pooledFlow) error {
	ended, err := w.resetter.end(ctx, &f.Flow)
	for began := time.Now(); err == nil && w.resetter.unanswered(&f.Flow) && time.Since(began) < answerSpin; {
		_, err = w.resetter.answerWaiting()
	}
	if ended {
		f.pool.count()
	}
	return err
}
