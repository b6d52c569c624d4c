package traffic

import (
	"sync/atomic"
	"testing"
	"time"
)

func TestSilenceProvesNothingOnceTheClockIsSet(t *testing.T) {
	for name, c := range map[string]struct {
		by        time.Duration
		drainedAt float64
	}{
		"forward":     {time.Hour, settle.Seconds()},
		"back":        {-time.Hour, settle.Seconds()},
		"by a little": {100 * time.Millisecond, 8},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(r *rig) {
				var setBy atomic.Int64
				r.node.Watcher.clock.setBy = func(_, _ time.Time) time.Duration { return time.Duration(setBy.Swap(0)) }
				time.AfterFunc(time.Second, func() { setBy.Store(int64(c.by)) })
				r.arrivals(10*time.Millisecond, 0, 3, 0)
				r.wantDrainedAt(c.drainedAt)
				if c.by.Abs() > time.Second {
					r.wantNote("the system's time was set")
				}
			})
		})
	}
}

func TestAClockThatRunsWasNotSet(t *testing.T) {
	before := time.Now()
	time.Sleep(20 * time.Millisecond)
	if by := wallGain(before, time.Now()); by.Abs() > 10*time.Millisecond {
		t.Errorf("the clock was set by %s", by)
	}
}
