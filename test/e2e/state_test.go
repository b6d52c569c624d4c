//go:build lab

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/inhibit"
	"github.com/nodeagent/nodeagent/internal/node"
	"github.com/nodeagent/nodeagent/test/lab"
)

// These scenarios are about what the Node and the commands say, so their clusters have no traffic.

const (
	mistyped     = "timout: 50s\n"
	namesTheTypo = `unknown key "timout"`
	lastGoodPath = "/var/lib/nodeagent/last-good-config.yaml"
)

func (s *stage) wantCLI(wantExit int, text string, args ...string) {
	s.t.Helper()
	stdout, stderr, exit := s.nodeagent(args...)
	if said := strings.Join(strings.Fields(stdout+stderr), " "); exit != wantExit || !strings.Contains(said, text) {
		s.t.Errorf("%v exited with %d, want %d and %q:\n%s%s", args, exit, wantExit, text, stdout, stderr)
	}
}

// awaitRow waits until the cluster's table gives this reason for a node.
func (s *stage) awaitRow(n *lab.Node, protected bool, reason string) {
	s.t.Helper()
	s.eventually(time.Minute, "status to say "+reason+" of "+n.Name, func() error {
		stdout, stderr, _ := s.nodeagent("status", "--json")
		var rows []api.Status
		err := json.Unmarshal([]byte(stdout), &rows)
		return unless(slices.ContainsFunc(rows, func(row api.Status) bool {
			return row.Node == n.Name && row.Protection.Protected == protected && row.Protection.Reason == reason
		}), "%v: %s%s", err, stdout, stderr)
	})
}

func (s *stage) awaitNode(n *lab.Node, what string, holds func(*corev1.Node) bool) {
	s.t.Helper()
	s.eventually(time.Minute, n.Name+" "+what, func() error {
		seen := s.node(n)
		return unless(holds(seen), "cordoned: %t; %v; %+v", seen.Spec.Unschedulable, seen.Annotations, seen.Status.Conditions)
	})
}

func (s *stage) replaceSettings(text string) {
	s.t.Helper()
	s.Apply(fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: nodeagent, namespace: kube-system}, data: {config.yaml: %q}}", text))
	s.onDaemonSet("rollout restart")
}

func TestBadSettings(t *testing.T) {
	s := &stage{t: t}
	s.start(lab.Options{Nodes: 2})
	n := s.Node(1)
	s.installAgent("timeout: 77s\n", nil)
	s.awaitRollout()
	if mode := n.Run("stat", "-c", "%a", lastGoodPath); strings.TrimSpace(mode) != "600" {
		t.Errorf("the copy of the settings has the mode %s", mode)
	}
	// Both nodes get a new pod at once.
	s.onDaemonSet("patch", "-p", `{"spec": {"updateStrategy": {"rollingUpdate": {"maxSurge": 2}}}}`)
	s.replaceSettings(mistyped)
	wantStopped := func() {
		t.Helper()
		started := s.Kubectl("-n", "kube-system", "get", "pods", "-l", "pod-template-generation=2", "-o",
			`jsonpath={.items[*].status.containerStatuses[?(@.name=="agent")].started}`)
		if strings.TrimSpace(started) != "false false" {
			t.Errorf("the new pods have started: %s", started)
		}
	}
	s.eventually(time.Minute, "the new pod's probe to name the typo", func() error {
		events := s.Kubectl("-n", "kube-system", "get", "events", "--field-selector", "reason=Unhealthy")
		return unless(strings.Contains(events, "timout") && strings.Contains(s.eventsFor("BadSettings"), namesTheTypo), "%s", events)
	})
	s.awaitLocks(n, inhibit.AgentName, inhibit.KeeperName, inhibit.KeeperName)
	wantStopped()
	s.awaitRow(n, true, api.ReasonLockHeld)

	reboot := func(reason string) {
		t.Helper()
		n.Poweroff()
		n.WaitOff(2 * time.Minute)
		if off := s.node(n); !off.Spec.Unschedulable || node.Condition(off, api.ConditionProtected).Reason != api.ReasonMachineLeaving {
			t.Errorf("want the node that is off cordoned and not protected: %+v, %+v", off.Spec, off.Status.Conditions)
		}
		n.Boot()
		s.awaitNoMarks(n)
		if message := s.awaitProtection(n, reason); !strings.Contains(message, namesTheTypo) || s.node(n).Spec.Unschedulable {
			t.Errorf("want the node uncordoned and the typo named, got %q", message)
		}
		s.wantCLI(0, namesTheTypo, "status", n.Name)
		s.wantCLI(2, namesTheTypo, "doctor", n.Name)
	}
	reboot(api.ReasonLastGoodSettings)
	s.awaitCap(n, 87*time.Second)
	n.Run("rm", lastGoodPath)
	reboot(api.ReasonBadSettings)
	s.awaitLocks(n)
	s.wantCLI(1, namesTheTypo, "drain", n.Name)
	wantStopped()

	s.replaceSettings("timeout: 66s\n")
	s.awaitRollout()
	s.awaitRow(n, true, api.ReasonLockHeld)
	s.awaitCap(n, 76*time.Second)

	// The permissions go first here, so no agent can say that it has stopped.
	s.Kubectl("delete", "-f", "../../deploy/daemonset.yaml")
	s.awaitLocks(n)
	s.awaitRow(n, false, api.ReasonAgentStopped)
}

func TestOtherPeoplesChangesToANode(t *testing.T) {
	s := &stage{t: t}
	s.start(lab.Options{Nodes: 2})
	n := s.Node(1)
	const theirs = `{"status": {"conditions": [{"type": "DrainInProgress", "status": "True", "reason": "Requested", "message": "theirs"}]}}`
	s.Kubectl("patch", "node", s.Node(2).Name, "--subresource=status", "-p", theirs)

	// Host mode, as a unit is quick to stop and start.
	s.helm("install", "nodeagent", chartDir, "--namespace=kube-system", "--set=hostMode=true,daemonSet=false")
	for _, each := range s.Nodes() {
		s.configureHost(each, "", nil)
		each.WriteFile("/usr/bin/nodeagent", s.readFile("../../bin/nodeagent"))
		for _, unit := range hostUnits {
			each.WriteFile("/etc/systemd/system/"+unit, s.readFile("../../systemd/"+unit))
		}
		each.Run("systemctl", "enable", "--now", "nodeagent")
		s.awaitRow(each, true, api.ReasonLockHeld)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(n.Journal("-u", "nodeagent*"))
		}
	})
	// The lab's systemd is too new for the agent to ask this itself.
	if state := n.Run("busctl", "get-property", "org.freedesktop.systemd1", inhibit.StopUnitPath, "org.freedesktop.systemd1.Unit", "ActiveState"); !strings.Contains(state, `"active"`) {
		t.Errorf("the stop unit is %s", state)
	}
	drained := func(seen *corev1.Node) bool {
		return node.Condition(seen, api.ConditionDrained).Status == corev1.ConditionTrue
	}
	for says, lift := range map[string][]string{
		"uncordoned":        {"uncordon", n.Name},
		"removed the label": {"label", "node", n.Name, corev1.LabelNodeExcludeBalancers + "-"},
	} {
		s.wantCLI(0, "is drained", "drain", n.Name)
		s.awaitDrained(n)
		s.Kubectl(lift...)
		s.awaitNode(n, "to stop being Drained", func(seen *corev1.Node) bool { return !drained(seen) })
		s.wantCLI(0, says, "status", n.Name)
	}

	s.wantCLI(0, "is drained", "drain", n.Name)
	n.Run("systemctl", "stop", "nodeagent")
	s.awaitRow(n, false, api.ReasonAgentStopped)
	s.Kubectl("uncordon", n.Name)
	s.Kubectl("cordon", n.Name)
	n.Run("systemctl", "start", "nodeagent")
	s.awaitNode(n, "to stop being Drained", func(seen *corev1.Node) bool { return !drained(seen) })
	s.wantCLI(0, "somebody else has cordoned it", "undo", n.Name)
	s.Kubectl("uncordon", n.Name)

	n.WriteFile("/etc/nodeagent/config.yaml", mistyped)
	if _, err := n.TryRun("systemctl", "restart", "nodeagent"); err == nil {
		t.Error("a restart with bad settings succeeded, so it would not stop a rollout")
	}
	s.awaitRow(n, true, api.ReasonLastGoodSettings)
	n.Run("systemctl", "is-active", "nodeagent")

	other := s.Node(2)
	other.Run("systemctl", "disable", "--now", "nodeagent", "nodeagent-keeper")
	other.Run("nodeagent", "uninstall", "--node", other.Name, "--kubeconfig", "/etc/nodeagent/kubeconfig")
	if left := s.node(other); node.Condition(left, api.ConditionDraining).Message != "theirs" || node.Condition(left, api.ConditionDrained).Type != "" {
		t.Errorf("want the other tool's condition alone to outlive the agent: %+v", left.Status.Conditions)
	}

	// kubelet would register the Node again only if it were restarted.
	s.Kubectl("delete", "node", n.Name)
	n.Poweroff()
	n.WaitOff(2 * time.Minute) // the timeout is 5 minutes
	if record, err := readJournal(n); err != nil || record.Last == nil || record.Last.Trigger != "shutdown" || record.Last.Outcome != api.Drained {
		t.Errorf("the drain of a deleted Node: %+v, %v", record.Last, err)
	}
}
