package traffic

import (
	"testing"
	"time"
)

func TestADrainOnAFullTableScansForASixthOfItsTime(t *testing.T) {
	scenario(t, func(r *rig) {
		r.scanCosts = 300 * time.Millisecond
		r.arrivals(busy, 0, 0, 600)
		r.drain(r.deadlines(60, true))
		if share := r.processorTime().Seconds() / time.Since(r.began).Seconds(); share < 0.16 || share > 0.18 {
			t.Errorf("scanned for %.2f of the time, in %d readings and %d closes", share, r.reads, len(r.closes))
		}
	})
}

func TestTheLastCloseAndASampleWaitForNoRest(t *testing.T) {
	scenario(t, func(r *rig) {
		r.scanCosts = 10 * time.Second
		r.drain(r.deadlines(5, false))
		began := time.Now()
		r.node.Close(r.t.Context(), r.deadlines(5, true), r.removals())
		_, blind := r.node.Watcher.Sample(r.t.Context(), r.node.Entrances(r.removals()))
		if waited := time.Since(began); waited != 0 || blind != nil || r.reads != 2 || len(r.closes) != 1 {
			r.t.Errorf("waited %s for %d readings and %d closes: %v", waited, r.reads, len(r.closes), blind)
		}
	})
}
