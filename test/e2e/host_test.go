//go:build lab

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/node"
	"github.com/nodeagent/nodeagent/test/lab"
)

// This file has what the scenarios on the host's side share.

const (
	// drainTaint, with onDrainTaint in the settings, asks for a drain with no shutdown.
	drainTaint   = "example.com/drain"
	onDrainTaint = "triggers: {taints: [" + drainTaint + "]}"

	askLogind = "org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager "
)

var lockHolder = regexp.MustCompile(`"shutdown" "([^"]+)"`)

// awaitLocks waits until exactly these, in the order of their names, hold a shutdown lock.
func (s *stage) awaitLocks(n *lab.Node, want ...string) {
	s.t.Helper()
	s.eventually(patience, fmt.Sprint("the locks on ", n.Name, " to be ", want), func() error {
		list, err := n.TryRun(strings.Fields("busctl call " + askLogind + "ListInhibitors")...)
		var got []string
		for _, match := range lockHolder.FindAllStringSubmatch(list, -1) {
			got = append(got, match[1])
		}
		slices.Sort(got)
		return unless(err == nil && slices.Equal(got, want), "they are %v, %v", got, err)
	})
}

func (s *stage) awaitCap(n *lab.Node, want time.Duration) {
	s.t.Helper()
	s.eventually(patience, "a delay cap of "+want.String(), func() error {
		got, err := n.TryRun(strings.Fields("busctl get-property " + askLogind + "InhibitDelayMaxUSec")...)
		return unless(strings.TrimSpace(got) == "t "+strconv.FormatInt(want.Microseconds(), 10), "it is %q, %v", got, err)
	})
}

// awaitProtection returns the condition's message.
func (s *stage) awaitProtection(n *lab.Node, reason string) (message string) {
	s.t.Helper()
	s.eventually(patience, api.ConditionProtected+" to have the reason "+reason, func() error {
		condition := node.Condition(s.node(n), api.ConditionProtected)
		message = condition.Message
		return unless(condition.Reason == reason, "it is %+v", condition)
	})
	return message
}

func (s *stage) awaitDrained(n *lab.Node) {
	s.t.Helper()
	s.eventually(wholeDrain, n.Name+" to be drained", func() error {
		return unless(node.Condition(s.node(n), api.ConditionDrained).Status == corev1.ConditionTrue, "not yet")
	})
}

func (s *stage) eventsFor(reason string) string {
	return s.Kubectl("get", "events", "--field-selector", "reason="+reason, "-o", "jsonpath={.items[*].message}")
}

func (s *stage) wantNoDrainSoFar() {
	s.t.Helper()
	if events := s.eventsFor("Draining"); events != "" {
		s.t.Errorf("a drain was started: %s", events)
	}
}

// signalOldest signals a container in the oldest of the node's agent pods.
func (s *stage) signalOldest(n *lab.Node, container, signal string) {
	s.t.Helper()
	id := s.Kubectl("-n", "kube-system", "get", "pod", "-l", "app.kubernetes.io/name=nodeagent", "--field-selector", "spec.nodeName="+n.Name,
		"--sort-by=.metadata.creationTimestamp", "-o", fmt.Sprintf("jsonpath={.items[0].status.containerStatuses[?(@.name==%q)].containerID}", container))
	n.Run("ctr", "-n", "k8s.io", "tasks", "kill", "--signal", signal, strings.TrimPrefix(id, "containerd://"))
}

func (s *stage) onDaemonSet(verb string, args ...string) {
	s.t.Helper()
	s.Kubectl(slices.Concat([]string{"-n", "kube-system"}, strings.Fields(verb), []string{"daemonset/nodeagent"}, args)...)
}

func (s *stage) awaitRollout() {
	s.t.Helper()
	s.onDaemonSet("rollout status", "--timeout="+patience.String())
}

// installedBy is forFaults with another way to install the agent.
func (s *stage) installedBy(options faultOptions, install func(*faultStage)) *faultStage {
	s.t.Helper()
	options.beforeAgent = func(f *faultStage) {
		s.installer = func(string, map[string]string) { install(f) }
	}
	return s.forFaults(options)
}

// quickSettings are those of the fault stage, as a line of JSON with room for more keys.
func (s *faultStage) quickSettings(more string) string {
	return fmt.Sprintf(`{"timeout": "%s", "traffic": {"quietFloor": "2s"}, "balancers": {"settle": "%s"}, "triggers": {"taints": [%q]} %s}`,
		s.timeout, faultSettle, drainTaint, more)
}

// installRelease installs the chart. The two arguments are further keys, each after a comma.
func (s *faultStage) installRelease(moreSettings, moreValues string) {
	s.t.Helper()
	var env []corev1.EnvVar
	for name, value := range s.aws.Env() {
		env = append(env, corev1.EnvVar{Name: name, Value: value})
	}
	envText, _ := json.Marshal(env)
	values := filepath.Join(s.t.TempDir(), "values.yaml")
	text := fmt.Sprintf(`{"env": %s, "config": %s %s}`, envText, s.quickSettings(moreSettings), moreValues)
	if err := os.WriteFile(values, []byte(text), 0o600); err != nil {
		s.t.Fatal(err)
	}
	s.helm("upgrade", "--install", "nodeagent", chartDir, "--namespace=kube-system", "--values="+values)
}

func accounting(n *lab.Node) string {
	const prefix = "/proc/sys/net/netfilter/nf_conntrack_"
	return strings.Join(strings.Fields(n.Run("cat", prefix+"acct", prefix+"timestamp")), " ")
}

// wantNothingLeft looks at the host and at the Node. A file is the agent's if its name says so.
func (s *stage) wantNothingLeft(n *lab.Node, wantAccounting string) {
	s.t.Helper()
	// Some of these may not be there.
	found, _ := n.TryRun("find", "/run", "/var/lib", "/etc/kubernetes", "/etc/systemd/logind.conf.d", "-maxdepth", "3", "-name", "*nodeagent*",
		"-not", "-path", "/run/systemd/units/*")
	if found != "" {
		s.t.Errorf("left on %s: %s", n.Name, found)
	}
	if got := accounting(n); got != wantAccounting {
		s.t.Errorf("conntrack's accounting on %s is %q, want %q", n.Name, got, wantAccounting)
	}
	self := s.node(n)
	for key := range self.Annotations {
		if strings.HasPrefix(key, "nodeagent/") && key != node.TimeoutAnnotation {
			s.t.Errorf("%s has the annotation %s", n.Name, key)
		}
	}
	for _, condition := range self.Status.Conditions {
		if slices.Contains([]string{api.ConditionProtected, api.ConditionDraining, api.ConditionDrained}, string(condition.Type)) {
			s.t.Errorf("%s has the condition %s", n.Name, condition.Type)
		}
	}
}

// wantPromisesOnceOff is for a clean drain, after which no forgotten lock may hold the machine.
func (s *faultStage) wantPromisesOnceOff(n *lab.Node) api.Drain {
	s.t.Helper()
	s.awaitOff(n)
	off := n.WaitOff(0)
	drain := s.wantPromises(n, promises{})
	if late := off.Sub(drain.Ended); late > 2*offSlack {
		s.t.Errorf("%s was off only %s after its drain", n.Name, late)
	}
	return drain
}
