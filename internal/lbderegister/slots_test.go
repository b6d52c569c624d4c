package lbderegister

import (
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

func withDrainedSlot(t *testing.T, name string, checked bool, scenario func(*rig)) {
	withMembers(t, name, []Member{thisPod(), peer(Healthy)}, func(r *rig) {
		r.provider = slotted{r.balancer, checked}
		r.removePod()
		r.want(r.state(0) == Leaving && r.recorded() == 1, "the slot drained")
		scenario(r)
	})
}

func nextPod(m *Member) { m.Addr = m.Addr.Next() }

func (r *rig) wantVacated() {
	r.t.Helper()
	r.want(r.state(0) == Healthy && r.recorded() == 0, "the slot vacated")
}

func TestSlotIsVacated(t *testing.T) {
	withDrainedSlot(t, "before the machine can be released", true, func(r *rig) {
		r.ForgetPod(webPod)
		r.wantVacated()
	})
	withDrainedSlot(t, "as soon as it is given to another pod", false, func(r *rig) {
		r.edit(0, nextPod)
		time.Sleep(2 * time.Second)
		r.wantVacated()
	})
	withDrainedSlot(t, "not while it would lead to a dead address", false, func(r *rig) {
		r.ForgetPod(webPod)
		time.Sleep(time.Minute)
		r.want(r.state(0) == Leaving && r.noted("until it gets a new address"), "the slot kept out")
		r.edit(0, nextPod)
		time.Sleep(2 * time.Second)
		r.wantVacated()
	})
	withDrainedSlot(t, "later, if the balancer hangs", true, func(r *rig) {
		r.fault("Vacate", errHang)
		began := time.Now()
		r.ForgetPod(webPod)
		r.want(time.Since(began) <= vacateWait, "only a short wait")
		r.fault("Vacate", nil)
		time.Sleep(callTimeout + 2*time.Second)
		r.wantVacated()
	})
	withDrainedSlot(t, "by the next agent, if the pod went meanwhile", true, func(r *rig) {
		r.restart()
		r.removePod()
		r.want(r.state(0) == Leaving, "a living pod kept out")
		r.restart()
		r.podAddrs = nil
		r.check(time.Minute, capacity)
		time.Sleep(2 * time.Second)
		r.wantVacated()
	})
	withDrainedSlot(t, "in an undo", false, func(r *rig) {
		r.restart()
		r.wantAnswer(r.restore(time.Minute, false), step.StateWaiting, "a pod that has gone")
		r.edit(0, nextPod)
		r.wantAnswer(r.restore(0, false), step.StateDone, "")
		r.wantVacated()
	})
	withDrainedSlot(t, "or the undo ends without it", false, func(r *rig) {
		r.wantAnswer(r.restore(newAddressWait, false), step.StateDone, "")
		r.want(r.state(0) == Leaving && r.recorded() == 0, "the dead address kept out")
	})
}

func TestSlots(t *testing.T) {
	withDrainedSlot(t, "an address is followed to another slot", true, func(r *rig) {
		r.edit(0, nextPod)
		r.edit(1, func(m *Member) { m.Addr, m.Port = podAddr, 8080 })
		time.Sleep(2 * time.Second)
		r.want(r.state(0) == Healthy && r.state(1) == Leaving, "only the pod's new slot drained")
	})
	withMembers(t, "an operator's drain since the last reading stays theirs", []Member{thisPod()}, func(r *rig) {
		r.provider = slotted{r.balancer, true}
		r.check(time.Minute, capacity)
		r.edit(0, func(m *Member) { m.State = Leaving })
		r.want(!r.removePod().IsZero(), "the pod counted as removed")
		r.ForgetPod(webPod)
		r.restore(0, true)
		r.want(r.state(0) == Leaving, "the drain left alone")
	})
	withDrainedSlot(t, "an old reading says nothing of idleness", true, func(r *rig) {
		used := time.Now()
		r.edit(0, func(m *Member) { m.LastUsed = used })
		time.Sleep(time.Minute)
		r.want(r.Reach(webPod).LastUsed.Equal(used), "the balancer's word")
		r.fault("Members", errDenied)
		time.Sleep(2 * lastUsedFor)
		r.want(r.Reach(webPod).LastUsed.IsZero(), "no word")
	})
}
