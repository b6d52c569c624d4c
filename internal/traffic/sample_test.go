package traffic

import (
	"errors"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/conntrack"
)

func TestSample(t *testing.T) {
	busy := conntrack.Summary{InUse: 3, Arrivals: 1000, UsualGap: 10 * time.Millisecond}
	for name, c := range map[string]struct {
		seen      conntrack.Summary
		silent    time.Duration
		dataPlane error
		want      Sample
	}{
		"busy":     {seen: busy, want: Sample{PerSecond: 100, InUse: 3, Quiet: floor, Reached: true}},
		"paused":   {seen: busy, silent: 10 * time.Second, want: Sample{PerSecond: 50, InUse: 3, Quiet: 20 * time.Second}},
		"a stream": {seen: conntrack.Summary{InUse: 2}, want: Sample{InUse: 2, Lasting: 2, Quiet: settle, Unproven: true}},
		"blind":    {seen: busy, dataPlane: errors.New("silent"), want: Sample{PerSecond: 100, InUse: 3, Quiet: settle, Unproven: true, Reached: true}},
	} {
		scenario(t, func(r *rig) {
			c.seen.LastArrival, r.dataPlaneErr = time.Now().Add(-c.silent), c.dataPlane
			r.table = func(conntrack.Watch) conntrack.Summary { return c.seen }
			samples, blind := r.node.Watcher.Sample(r.t.Context(), r.node.Entrances(r.removals()))
			if samples["web"] != c.want || !errors.Is(blind, c.dataPlane) || len(r.closes) > 0 {
				r.t.Errorf("%s: got %+v (%v), want %+v", name, samples["web"], blind, c.want)
			}
		})
	}
}
