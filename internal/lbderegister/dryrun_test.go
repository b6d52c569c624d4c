package lbderegister

import (
	"slices"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

func (r *rig) plan(capacity PeerCapacity) Plan {
	r.t.Helper()
	dry := NewDryRun(r.t.Context(), r.options)
	r.Set = dry.Set
	began := time.Now()
	plan, err := dry.Plan(r.t.Context(), r.deadlines, capacity)
	r.want(err == nil && time.Since(began) <= dryRunSearch, "a plan within the search's time")
	r.want(!r.called("Remove") && !r.called("Restore") && !r.labelled && !r.failing, "no write")
	return plan
}

func TestDryRun(t *testing.T) {
	withMembers(t, "finds what the drain then does", []Member{thisNode(), thisPod(), peer(Healthy)}, func(r *rig) {
		began := time.Now()
		got := r.plan(capacity)
		r.want(time.Since(began) == 0 && r.recorded() == 0, "no wait, and an empty journal")
		g := got.Groups[0]
		r.want(got.Label && got.Waiting == "" && slices.Equal(g.Ports, []uint16{80}) && g.Pods == 1 && g.HealthyElsewhere == 1, "the group as it is")
		_, foreseen, _ := r.removalAt(80)

		r.restart()
		r.wantAnswer(r.leave(time.Second, capacity), step.StateDone, "left web")
		_, settle, _ := r.removalAt(80)
		r.want(foreseen == settle, "the drain's own settle time")
	})
	withMembers(t, "names the wait for a peer", []Member{thisNode(), peer(Unhealthy)}, func(r *rig) {
		got := r.plan(capacity)
		r.want(got.Waiting == "another healthy target of web" && got.Label && r.noted("leaving without"), "the wait, and what follows it")
	})
	withMembers(t, "leaves a last node in", []Member{thisNode()}, func(r *rig) {
		got := r.plan(PeerCapacity{Alone: true, NoEndpointElsewhere: capacity.NoEndpointElsewhere})
		r.want(!got.Label && got.Groups[0].Stays, "no label, and the node staying")
	})
	withMembers(t, "does not take up the removals in the journal", []Member{thisNode(), peer(Healthy)}, func(r *rig) {
		r.leave(time.Second, capacity)
		r.restart()
		r.labelled, r.failing = false, false
		r.change(func(b *balancer) { b.group.Members[0].State, b.calls = Healthy, nil })
		r.plan(PeerCapacity{Alone: true, NoEndpointElsewhere: capacity.NoEndpointElsewhere})
		r.want(r.recorded() == 1 && r.state(0) == Healthy, "the journal and the balancer as they were")
	})
	withMembers(t, "outlasts a balancer that hangs", nil, func(r *rig) {
		r.fault("Find", errHang)
		r.want(r.plan(capacity).Label && r.noted("not every balancer could be found"), "the label, and a note")
	})
}
