package lbderegister

import (
	"errors"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

var errDenied = errors.New("denied")

func pair() []Member { return []Member{thisNode(), peer(Healthy)} }

func TestGuard(t *testing.T) {
	withMembers(t, "waits for a healthy peer", []Member{thisNode(), peer(Starting)}, func(r *rig) {
		r.wantAnswer(r.check(time.Minute, capacity), step.StateWaiting, "another healthy target of web")
		r.wantAnswer(r.Deregister(r.deadlines, capacity), step.StateWaiting, "another healthy target of web")
		r.edit(1, func(m *Member) { m.State = Healthy })
		r.wantAnswer(r.check(2*healthInterval, capacity), step.StateDone, "")
		r.want(!r.called("Remove"), "no removal yet")
	})
	withMembers(t, "a pod of this node is no peer, and the wait ends", []Member{thisNode(), thisPod()}, func(r *rig) {
		r.wantAnswer(r.leave(time.Hour, capacity), step.StateDone, "left web")
		r.want(step.Passed(r.deadlines.PeerBy()) && !step.Passed(r.deadlines.PeerBy().Add(time.Second)), "a wait until the time for peers is up")
		r.want(r.noted("leaving without another healthy target"), "a note")
	})
	withMembers(t, "a zonal group needs a peer in the zone", pair(), func(r *rig) {
		r.balancer.group.Zonal, r.balancer.group.Members[0].Zone, r.balancer.group.Members[1].Zone = true, "a", "b"
		r.wantAnswer(r.check(time.Minute, capacity), step.StateWaiting, "of web in a")
		r.wantAnswer(r.check(0, PeerCapacity{NoEndpointElsewhere: capacity.NoEndpointElsewhere}), step.StateDone, "")
	})
	for name, last := range map[string]PeerCapacity{"the last node": {Alone: true}, "the API server's last target": {KeepLast: true}} {
		withMembers(t, name+" stays", []Member{thisNode()}, func(r *rig) {
			last.NoEndpointElsewhere = capacity.NoEndpointElsewhere
			r.leave(time.Hour, last)
			_, _, leaves := r.removalAt(80)
			r.want(!leaves && !r.labelled && !r.failing && r.state(0) == Healthy, "the node left in service, and that reported")
		})
	}
}

func TestHealthChecksFailWithTheLabel(t *testing.T) {
	withMembers(t, "until the node returns", pair(), func(r *rig) {
		r.leave(time.Second, capacity)
		r.want(r.failing, "the checks failing")
		r.RemoveLabel(r.t.Context(), r.deadlines)
		r.want(!r.failing, "the checks passing again")
	})
	withMembers(t, "until the other nodes have left too", pair(), func(r *rig) {
		r.leave(time.Second, capacity)
		r.check(0, PeerCapacity{Alone: true})
		r.want(!r.failing, "the checks passing again")
	})
}

func TestRemovalIsReadBack(t *testing.T) {
	withMembers(t, "journal first", pair(), func(r *rig) {
		recorded := 0
		r.balancer.onRemove = func() { recorded = r.recorded() }
		r.wantAnswer(r.leave(time.Minute, capacity), step.StateDone, "left web")
		at, settle, leaves := r.removalAt(80)
		r.want(recorded == 1 && r.state(0) == Leaving && r.state(1) == Healthy, "only this node removed, after the journal had it")
		r.want(!at.IsZero() && settle == groupSettle && leaves, "the group's settle time")
	})
	withMembers(t, "a success that changed nothing", pair(), func(r *rig) {
		r.balancer.deaf = true
		r.wantAnswer(r.leave(time.Minute, capacity), step.StateFailed, "still has the target")
	})
	withMembers(t, "a balancer that forgets", pair(), func(r *rig) {
		r.balancer.group.Recheck = time.Second
		r.leave(time.Minute, capacity)
		r.fault("Members", errDenied)
		time.Sleep(10*time.Minute + 10*time.Second)
		r.fault("Members", nil)
		r.edit(0, func(m *Member) { m.State = Healthy })
		time.Sleep(5 * time.Second)
		r.want(r.state(0) == Leaving && r.recorded() == 1, "the removal made again soon after an outage, and recorded once")
	})
}

func TestTheLabelStandsInForAProviderThatFails(t *testing.T) {
	for _, method := range []string{"Find", "Remove"} {
		for name, fault := range map[string]error{"fails": errDenied, "hangs": errHang} {
			withMembers(t, method+" "+name, pair(), func(r *rig) {
				r.fault(method, fault)
				r.wantAnswer(r.check(providerWait, capacity), step.StateDone, "")
				r.leave(providerWait+time.Second, capacity)
				at, settle, leaves := r.removalAt(80)
				r.want(r.labelled && at.Equal(r.labeledAt) && settle == labelSettle && leaves, "the label's time and settle time")
				r.wantAnswer(r.run(callTimeout*2, func() step.Answer { return r.Deregister(r.deadlines, capacity) }), step.StateFailed, fault.Error())
				r.want(r.noted("going on by the label"), "a note")
			})
		}
	}
}

func TestResume(t *testing.T) {
	withMembers(t, "a target that the balancer no longer lists", pair(), func(r *rig) {
		r.leave(time.Minute, capacity)
		r.change(func(b *balancer) { b.group.Members = nil })
		r.restart()
		r.wantAnswer(r.leave(time.Minute, capacity), step.StateDone, "left web")
		_, settle, _ := r.removalAt(80)
		r.want(settle == groupSettle && len(r.NodePorts()) == 1, "its port and settle time from the journal")
	})
	withMembers(t, "a crash between the journal and the call", pair(), func(r *rig) {
		r.fault("Remove", errHang)
		r.leave(2*time.Second, capacity)
		r.restart()
		r.fault("Remove", nil)
		r.check(time.Minute, capacity)
		time.Sleep(time.Second)
		r.want(r.state(0) == Leaving && r.recorded() == 1, "the removal made, and recorded once")
	})
}

func TestRestore(t *testing.T) {
	withMembers(t, "after a reboot, and read back", pair(), func(r *rig) {
		r.leave(time.Minute, capacity)
		r.restart()
		r.change(func(b *balancer) { b.deaf = true })
		r.wantAnswer(r.restore(time.Second, false), step.StateWaiting, "has not taken the target back")
		r.change(func(b *balancer) { b.deaf = false })
		r.wantAnswer(r.restore(0, false), step.StateDone, "")
		r.RemoveLabel(t.Context(), r.deadlines)
		r.want(r.state(0) == Healthy && r.recorded() == 0 && !r.labelled, "everything put back")
	})
	withMembers(t, "not somebody else's removal", pair(), func(r *rig) {
		r.edit(0, func(m *Member) { m.State = Leaving })
		r.wantAnswer(r.leave(time.Minute, capacity), step.StateDone, "")
		r.restore(0, true)
		r.want(!r.called("Remove") && r.state(0) == Leaving, "the target left alone")
	})
	withMembers(t, "ends although an operator has taken over", pair(), func(r *rig) {
		r.leave(time.Minute, capacity)
		r.edit(0, func(m *Member) { m.Foreign = true })
		r.wantAnswer(r.restore(0, true), step.StateDone, "")
	})
	for name, want := range map[string]State{"a pod that still serves": Healthy, "not a pod that has gone": Leaving} {
		withMembers(t, name, []Member{thisPod()}, func(r *rig) {
			r.want(!r.removePod().IsZero() && r.state(0) == Leaving, "the pod removed")
			r.wantAnswer(r.restore(0, want == Healthy), step.StateDone, "")
			r.want(r.state(0) == want && r.recorded() == 0, name)
		})
	}
}

func TestNothingIsTakenOnTrust(t *testing.T) {
	withMembers(t, "a failed search may have missed a slower balancer on the same port", pair(), func(r *rig) {
		r.leave(time.Minute, capacity)
		r.update(func() { r.search.err = errDenied })
		_, settle, _ := r.removalAt(80)
		r.want(settle == labelSettle, "the label's settle time")
	})
	withMembers(t, "a pod that could not be removed is a loss", []Member{thisPod()}, func(r *rig) {
		r.fault("Remove", errDenied)
		r.removePod()
		r.want(r.Reach(webPod).Unseen != "", "the pod unseen")
	})
	withMembers(t, "a node that somebody registers again is removed again", pair(), func(r *rig) {
		r.leave(time.Minute, capacity)
		r.edit(0, func(m *Member) { m.State = Healthy })
		time.Sleep(time.Minute)
		r.Recheck(80)
		time.Sleep(time.Second)
		r.want(r.state(0) == Leaving, "the node removed")
	})
	withMembers(t, "a resumed removal is read even if the search fails", pair(), func(r *rig) {
		r.fault("Remove", errHang)
		r.leave(2*time.Second, capacity)
		r.restart()
		r.change(func(b *balancer) { b.faults["Remove"], b.unfindable = nil, true })
		r.leave(time.Minute, capacity)
		time.Sleep(time.Second)
		r.want(r.state(0) == Leaving, "the node removed")
	})
	withMembers(t, "a target that was never removed needs no right to restore it", pair(), func(r *rig) {
		r.fault("Remove", errDenied)
		r.fault("Restore", errDenied)
		r.leave(time.Minute, capacity)
		r.wantAnswer(r.restore(0, false), step.StateDone, "")
	})
}

func TestNodeRemovalsCoverEveryPort(t *testing.T) {
	withMembers(t, "by the group or by the label", pair(), func(r *rig) {
		checker := netip.MustParseAddr("192.0.2.9")
		r.change(func(b *balancer) { b.group.Checkers = []netip.Addr{checker} })
		before := r.NodeRemovals()
		r.want(before.Searching && before.Of(80).At.IsZero() && !r.called("Find"), "nothing known, and no search")

		r.wantAnswer(r.leave(time.Minute, capacity), step.StateDone, "left web")
		after := r.NodeRemovals()
		targeted, other := after.Of(80), after.Of(81)
		r.want(!after.Searching && slices.Equal(after.Targeted, []uint16{80}), "the group's port")
		r.want(targeted.Settle == groupSettle && slices.Equal(targeted.Checkers, []netip.Addr{checker}), "the group's settle time and checker")
		r.want(!other.At.IsZero() && other.Settle == labelSettle && other.Checkers == nil, "the label's time for another port")
		r.want(after.Of(0).Settle == max(groupSettle, labelSettle), "the longer time for an unknown port")
	})
}
