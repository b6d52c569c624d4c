//go:build lab

package e2e

import (
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/test/awsfake"
)

func followLabel(s *faultStage) { s.aws.followLabel(s.group, time.Second) }

// The timeout is as short as a preemption's, so the wait for the cloud must not use up the pod's time.
func TestFaultCloudDeniesThrottlesOrHangs(t *testing.T) {
	const everything, removal = "elasticloadbalancing:*", "elasticloadbalancing:DeregisterTargets"
	s := startFaultStage(t, faultOptions{timeout: 30 * time.Second, beforeAgent: followLabel})
	for i, c := range []struct {
		name    string
		fault   awsfake.Fault
		outcome api.Outcome
		said    string
		// within is the timeout where the agent cannot rule out a balancer that does not follow the label.
		within time.Duration
	}{
		{"denies every call", awsfake.Fault{Action: everything}, api.Incomplete, "going on by the label", 20 * time.Second},
		{"throttles the removal", awsfake.Fault{Action: removal, Code: "Throttling"}, api.Drained, "deregister: done: left", 20 * time.Second},
		{"hangs on every call", awsfake.Fault{Action: everything, Hang: true}, api.Incomplete, "going on by the label", s.timeout},
	} {
		t.Log("the cloud " + c.name)
		n, lift := s.Node(1+i%2), s.aws.Inject(c.fault)
		offBy := time.Now().Add(c.within)
		s.shutDown(n)
		drain := s.wantPromises(n, promises{outcome: c.outcome, offBy: offBy, comeBack: lift})
		s.wantSaid(drain, c.said, "traffic: done", "moved")
	}
}
