package lbderegister

import (
	"slices"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

func (r *rig) rehearse(outlook PeerCapacity) Rehearsal {
	r.t.Helper()
	var changed step.Signal
	r.options.Changed = changed.Wake
	r.Pretend()
	began := time.Now()
	rehearsal, err := r.Rehearse(r.t.Context(), r.budget, outlook, &changed)
	r.want(err == nil && time.Since(began) <= rehearsalSearch, "a rehearsal within the search's time")
	r.want(!r.called("Remove") && !r.called("Restore") && !r.labelled, "no write")
	return rehearsal
}

func TestRehearsal(t *testing.T) {
	withMembers(t, "finds what the drain then does", []Member{thisNode(), thisPod(), peer(Healthy)}, func(r *rig) {
		began := time.Now()
		got := r.rehearse(outlook)
		r.want(time.Since(began) == 0 && r.recorded() == 0, "no wait, and an empty journal")
		g := got.Groups[0]
		r.want(got.Label && got.Waiting == "" && slices.Equal(g.Ports, []uint16{80}) && g.Pods == 1 && g.HealthyElsewhere == 1, "the group as it is")
		_, foreseen, _ := r.NodeRemoval(80)

		r.restart()
		r.wantAnswer(r.leave(time.Second, outlook), step.StateDone, "left web")
		_, settle, _ := r.NodeRemoval(80)
		r.want(foreseen == settle, "the drain's own settle time")
	})
	withMembers(t, "names the wait for a peer", []Member{thisNode(), peer(Unhealthy)}, func(r *rig) {
		got := r.rehearse(outlook)
		r.want(got.Waiting == "another healthy target of web" && got.Label && r.noted("leaving without"), "the wait, and what follows it")
	})
	withMembers(t, "leaves a last node in", []Member{thisNode()}, func(r *rig) {
		got := r.rehearse(PeerCapacity{Alone: true, NoEndpointElsewhere: outlook.NoEndpointElsewhere})
		r.want(!got.Label && got.Groups[0].Stays, "no label, and the node staying")
	})
	withMembers(t, "does not take up the removals in the journal", []Member{thisNode(), peer(Healthy)}, func(r *rig) {
		r.leave(time.Second, outlook)
		r.restart()
		r.labelled = false
		r.change(func(b *balancer) { b.group.Members[0].State, b.calls = Healthy, nil })
		r.rehearse(PeerCapacity{Alone: true, NoEndpointElsewhere: outlook.NoEndpointElsewhere})
		r.want(r.recorded() == 1 && r.state(0) == Healthy, "the journal and the balancer as they were")
	})
	withMembers(t, "outlasts a balancer that hangs", nil, func(r *rig) {
		r.fault("Find", errHang)
		r.want(r.rehearse(outlook).Label && r.noted("not every balancer could be found"), "the label, and a note")
	})
	withMembers(t, "is refused by a Set that would act", []Member{thisNode(), peer(Healthy)}, func(r *rig) {
		_, err := r.Rehearse(r.t.Context(), r.budget, outlook, new(step.Signal))
		r.want(err != nil && !r.called("Find"), "an error, and no call")
	})
}
