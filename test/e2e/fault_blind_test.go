//go:build lab

package e2e

import (
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/test/lab"
)

// The balancer is reached by the label alone, whose settle time, unlike an NLB's, can be made short.
func TestFaultTableCannotBeTrusted(t *testing.T) {
	s := startFaultStage(t, faultOptions{settings: "aws: {loadBalancers: false}", beforeAgent: followLabel})
	wantTimedWait := func(n *lab.Node, why string) {
		s.shutDown(n)
		drain := s.wantPromises(n, promises{outcome: api.Incomplete})
		s.wantSaid(drain, "waiting by the clock, as "+why, "traffic: done", "moved")
		for _, step := range drain.Steps {
			if took := step.Ended.Sub(step.Started); step.Name == "traffic" && (took < faultSettle || took > s.timeout/2) {
				t.Errorf("the traffic was waited for %s, want the settle time of %s", took, faultSettle)
			}
		}
	}

	// kube-proxy still forwards. To the agent this is what an eBPF data plane looks like.
	dropTo(s.Node(1), "127.0.0.1", "10249")
	wantTimedWait(s.Node(1), "kube-proxy does not answer")

	// The kernel shows its table only to those with CAP_NET_ADMIN.
	s.Kubectl("-n", "kube-system", "patch", "daemonset", "nodeagent", "-p", `{"spec": {"updateStrategy": {"rollingUpdate": {"maxSurge": "100%"}},
		"template": {"spec": {"containers": [{"name": "agent", "securityContext": {"privileged": false}}]}}}}`)
	s.eventually(time.Minute, "the agents to lose their privilege", func() error {
		privileged := s.Kubectl("-n", "kube-system", "get", "pod", "-o", `jsonpath={.items[*].spec.containers[?(@.name=="agent")].securityContext.privileged}`)
		return unless(privileged == "false false", "they have %q", privileged)
	})
	s.awaitAgents(s.Nodes()...)
	wantTimedWait(s.Node(2), "the connection table cannot be read")
}
