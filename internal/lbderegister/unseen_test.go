package lbderegister

import (
	"net/netip"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

func TestAnUnseenGroupGivesItsPodsItsSettleTime(t *testing.T) {
	withMembers(t, "and is never called", nil, func(r *rig) {
		r.balancer.group.Unseen = webPod.Addrs
		r.wantAnswer(r.leave(time.Minute, capacity), step.StateDone, "no balancer to ask")
		r.want(r.Reach(webPod) == Reach{Direct: true, ControllerOnly: true, Settle: groupSettle}, "the group's settle time")
		r.want(r.Reach(Pod{UID: "other", Addrs: []netip.Addr{podAddr.Next()}}) == Reach{}, "nothing for another pod")
		r.want(r.removePod().IsZero() && !r.called("Remove") && !r.called("Members"), "no removal claimed or tried")
	})
}
