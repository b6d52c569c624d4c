package agent

import (
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

type switchedDrain struct {
	running atomic.Bool
	changed step.Signal
}

func (d *switchedDrain) Current() (api.Drain, bool) { return api.Drain{}, d.running.Load() }
func (d *switchedDrain) Changed() <-chan struct{}   { return d.changed.Next() }

func TestEachDrainIsOneJobWhileItRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var jobs atomic.Int32
		a, drain := &agent{}, &switchedDrain{}
		a.Busy = func() func() {
			jobs.Add(1)
			return func() { jobs.Add(-1) }
		}
		go a.beBusyInDrains(t.Context(), drain)
		for n, want := range []int32{0, 1, 1, 0, 0, 1, 0} {
			drain.running.Store(want == 1)
			drain.changed.Wake()
			if synctest.Wait(); jobs.Load() != want {
				t.Errorf("after change %d: %d jobs, want %d", n, jobs.Load(), want)
			}
		}
	})
}
