//go:build lab

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/test/awsfake"
	"github.com/nodeagent/nodeagent/test/lab"
)

func (s *stage) awaitNodeEvent(n *lab.Node, reason, text string) {
	s.t.Helper()
	var messages string
	s.eventually(patience, "the Event "+reason+" with "+text, func() error {
		messages = s.Kubectl("get", "events", "--field-selector", "involvedObject.name="+n.Name+",reason="+reason, "-o", `jsonpath={range .items[*]}{.message}{"\n"}{end}`)
		return unless(strings.Contains(messages, text), "there are %q", messages)
	})
	s.t.Logf("%s on %s:\n%s", reason, n.Name, messages)
}

// installObserver gives it all of a draining agent's permissions, so that nothing but the agent
// itself keeps it from writing. It does not wait for a lock.
func (s *stage) installObserver(settings string, env map[string]string) {
	s.t.Helper()
	s.Kubectl("-n", "kube-system", "create", "configmap", "nodeagent", "--from-literal=config.yaml="+settings)
	const anchor = "            - name: NODE_NAME\n"
	withEnv := anchor
	for name, value := range env {
		withEnv = fmt.Sprintf("            - {name: %s, value: %q}\n%s", name, value, withEnv)
	}
	s.Apply(strings.Replace(s.readFile("../../deploy/daemonset.yaml"), anchor, withEnv, 1))
}

func TestObserveOnlyReportsAndChangesNothing(t *testing.T) {
	s := &stage{t: t}
	aws := s.startOnAWS(2)
	n1, n2 := s.Node(1), s.Node(2)
	s.countWrites()
	s.deploy(web)
	aws.targetGroup(awsfake.TargetGroupOptions{}, webPort)
	asg := aws.autoScalingGroup(awsfake.ASGOptions{})
	const accounting = "/proc/sys/net/netfilter/nf_conntrack_acct"
	accountingBefore := n1.Run("cat", accounting)
	s.installObserver("{observeOnly: true, triggers: {cordon: true}}", aws.Env())

	const wouldDo = ", the agent would cordon the node, set the exclusion label, leave 1 balancer, move 1 of 2 pods"
	for _, n := range s.Nodes() {
		s.awaitNodeEvent(n, "Observing", "On a power-off"+wouldDo)
	}
	if locks := n1.Run("systemd-inhibit", "--list", "--no-legend"); strings.Contains(locks, "nodeagent") {
		t.Errorf("a lock is held: %s", locks)
	}

	s.Kubectl("cordon", n1.Name)
	s.awaitNodeEvent(n1, "WouldDrain", "As the node was cordoned"+wouldDo)
	s.Kubectl("uncordon", n1.Name)
	s.awaitLog(n1, patience, "a trigger was withdrawn")
	aws.instance(1).Interrupt("terminate", 10*time.Minute)
	s.awaitNodeEvent(n1, "WouldDrain", "spot")
	if output, err := n1.TryRun(s.programOn(n1), "drain"); err == nil || !strings.Contains(output+err.Error(), "observeOnly") {
		t.Errorf("want a drain refused, and the setting named; got %v: %s", err, output)
	}
	s.Kubectl("annotate", "node", n1.Name, "nodeagent/drain=true")
	s.awaitNodeEvent(n1, "WouldDrain", "As a drain was requested")

	checks, _ := askBySocket[api.Doctor](s, n1, "doctor")
	for _, check := range checks.Checks {
		if check.Result == api.CheckFailed || (check.Name == "hook" && check.Result != api.CheckWarned) {
			t.Errorf("want no failure, and a warning about the hook; got %+v", check)
		}
	}
	if files := n1.Run("find", "/var/lib/nodeagent", "/run/systemd/logind.conf.d", "-type", "f"); files != "" || n1.Run("cat", accounting) != accountingBefore {
		t.Errorf("the host was changed: %q, or its kernel settings", files)
	}

	asg.Terminate(aws.instance(1))
	s.awaitNodeEvent(n1, "WouldDrain", "As Auto Scaling is terminating the instance")
	n1.WaitOff(patience)
	if results := aws.instance(1).HookResults(); len(results) != 1 || !results[0].TimedOut || results[0].Heartbeats > 0 {
		t.Errorf("want the hook left to time out, got %+v", results)
	}
	began := time.Now()
	n2.Poweroff()
	t.Logf("n2 was off after %s; the agent logged the power-off: %t", n2.WaitOff(noTimer).Sub(began).Round(100*time.Millisecond),
		strings.Contains(s.agentLog(n2), `start now" trigger=shutdown`))

	if counts := s.writes(); counts[otherWrites] > 0 || counts[eventWrites] == 0 || len(aws.writes()) > 0 {
		t.Errorf("want only Events and conditions written; the API server counted %v, and the cloud got %v", counts, aws.writes())
	}
}
