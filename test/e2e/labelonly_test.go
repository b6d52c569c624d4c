//go:build lab

package e2e

import (
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/test/awsfake"
	"github.com/nodeagent/nodeagent/test/load"
)

// Under the policy Local, no other node sends to the pod that stays.
func TestLabelOnlyProfile(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		aws := s.startOnAWS(2)
		s.deploy(app{on: []int{1, 2}, nodePorts: []int32{webPort}, local: true})
		group := aws.targetGroup(awsfake.TargetGroupOptions{Lag: 2 * time.Second}, webPort)
		aws.followLabel(group, time.Second)
		s.installer = func(settings string, env map[string]string) {
			s.installChart(chartDir, settings, env, "profile=labelOnly")
		}
		s.installAgent("traffic: {quietFloor: 2s}\nbalancers: {settle: 10s}", aws.Env())
		podsNow := func() string {
			return s.Kubectl("get", "pods", "-o", "jsonpath={range .items[*]}{.metadata.name}{.metadata.labels}{.metadata.deletionTimestamp}{end}")
		}
		before := podsNow()

		traffic := s.startLoad(load.Options{Addr: group.Addr().String()})
		s.powerOff(s.Node(1), wholeDrain)
		// Its clients in the cluster, if it had any, would go on sending to it.
		s.wantOnlyProblemsOf(s.Node(1), ledger.StillInServices, "web")
		wantNothingRefused(s.t, s.agentLog(s.Node(1)))
		if after := podsNow(); after != before {
			s.t.Errorf("the pods were %s, and are %s", before, after)
		}
		if calls := aws.Calls(); len(calls) > 0 {
			s.t.Errorf("the agent called AWS: %v", calls)
		}
		return traffic.Stop()
	})
}
