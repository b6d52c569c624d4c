//go:build lab

package e2e

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

// stage is one run of a scenario, on a cluster of its own.
type stage struct {
	*lab.Cluster
	t testing.TB
	// control is true in the run that has no agent.
	control bool
	// installer, if set, takes the manifest's place in installAgent.
	installer func(settings string, env map[string]string)
	// audit is nil in a control and in a benchmark.
	audit *audit
}

// compare runs a scenario twice. A zero counts only beside a control that loses requests.
func compare(t *testing.T, scenario func(s *stage) load.Result) {
	t.Run("control", func(t *testing.T) {
		result := scenario(&stage{t: t, control: true})
		t.Logf("without the agent: %s", result)
		if result.Failed == 0 {
			t.Error("the control lost no request, so the scenario proves nothing")
		}
	})
	t.Run("agent", func(t *testing.T) {
		wantNoLoss(t, scenario(&stage{t: t}))
	})
}

func wantNoLoss(t testing.TB, result load.Result) {
	t.Helper()
	t.Logf("with the agent: %s", result)
	if result.Failed > 0 || result.Sent == 0 {
		t.Errorf("want no failed request, got %s", result)
	}
}

// start boots the cluster, and audits all that happens on it. If the test fails, it shows what the agents logged.
func (s *stage) start(options lab.Options) {
	s.Cluster = lab.Start(s.t, options)
	s.t.Cleanup(func() {
		for _, n := range s.Nodes() {
			if log := s.agentLog(n); log != "" && (s.t.Failed() || os.Getenv("NODEAGENT_LAB_KEEP_LOGS") != "") {
				s.t.Logf("the agent on %s:\n%s", n.Name, log)
			}
		}
	})
	if _, isTest := s.t.(*testing.T); isTest && !s.control {
		s.startAudit()
	}
}

// installAgent applies deploy/daemonset.yaml, except in the control. settings is the text of
// config.yaml, and env points the agent at the stand-ins.
func (s *stage) installAgent(settings string, env map[string]string) {
	s.t.Helper()
	if s.control {
		return
	}
	install := s.installer
	if install == nil {
		install = func(settings string, env map[string]string) {
			s.applyManifest(s.readFile("../../deploy/daemonset.yaml"), settings, env)
		}
	}
	install(settings, env)
	s.awaitAgents(s.Nodes()...)
}

func (s *stage) applyManifest(manifest, settings string, env map[string]string) {
	s.t.Helper()
	if settings != "" {
		s.Kubectl("-n", "kube-system", "create", "configmap", "nodeagent", "--from-literal=config.yaml="+settings)
	}
	const anchor = "            - name: NODE_NAME\n"
	if !strings.Contains(manifest, anchor) {
		s.t.Fatal("the manifest has no place for the stand-ins' endpoints")
	}
	var extra strings.Builder
	for _, name := range slices.Sorted(maps.Keys(env)) {
		fmt.Fprintf(&extra, "            - {name: %s, value: %q}\n", name, env[name])
	}
	s.Apply(strings.Replace(manifest, anchor, extra.String()+anchor, 1))
}

// awaitAgents returns once the nodes' agents are Ready, and both locks are held.
func (s *stage) awaitAgents(nodes ...*lab.Node) {
	s.t.Helper()
	if s.control {
		return
	}
	for _, n := range nodes {
		s.eventually(time.Minute, "the agent on "+n.Name, func() error {
			if _, err := n.TryRun("busybox", "wget", "-qO-", "http://127.0.0.1:10286/readyz"); err != nil {
				return err
			}
			if locks := n.Run("systemd-inhibit", "--list", "--no-legend"); !strings.Contains(locks, "nodeagent-keeper") {
				return fmt.Errorf("the locks are %q", locks)
			}
			return nil
		})
	}
}

func (s *stage) eventually(timeout time.Duration, what string, check func() error) {
	s.t.Helper()
	lab.Eventually(s.t, timeout, what, check)
}

func (s *stage) agentLog(n *lab.Node) string { return n.PodLog("kube-system", "nodeagent-", "agent") }

// wantLog checks that the agent has logged each of the texts. It does nothing in the control.
func (s *stage) wantLog(n *lab.Node, texts ...string) {
	s.t.Helper()
	for _, text := range texts {
		if !s.control && !strings.Contains(s.agentLog(n), text) {
			s.t.Errorf("the agent on %s did not log %q", n.Name, text)
		}
	}
}

func (s *stage) awaitLog(n *lab.Node, timeout time.Duration, text string) {
	s.t.Helper()
	s.eventually(timeout, fmt.Sprintf("the agent on %s to log %q", n.Name, text), func() error {
		return unless(strings.Contains(s.agentLog(n), text), "not yet")
	})
}

// drainedCleanly is what the agent logs when nothing was cut or left undone.
const drainedCleanly = "outcome=drained"

func unless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func (s *stage) node(n *lab.Node) *corev1.Node {
	s.t.Helper()
	node, err := s.Clientset.CoreV1().Nodes().Get(s.t.Context(), n.Name, metav1.GetOptions{})
	if err != nil {
		s.t.Fatal(err)
	}
	return node
}

// pods lists those of the default namespace that match a label selector.
func (s *stage) pods(selector string) []corev1.Pod {
	s.t.Helper()
	return slices.DeleteFunc(s.allPods(selector), func(pod corev1.Pod) bool { return pod.Namespace != "default" })
}

func (s *stage) allPods(selector string) []corev1.Pod {
	s.t.Helper()
	list, err := s.Clientset.CoreV1().Pods("").List(s.t.Context(), metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		s.t.Fatal(err)
	}
	return list.Items
}

// awaitNoMarks waits until nothing of the agent's is left on the Node or on any pod.
func (s *stage) awaitNoMarks(n *lab.Node) {
	s.t.Helper()
	s.eventually(time.Minute, "the agent's marks to go", func() error {
		node := s.node(n)
		for _, key := range []string{"nodeagent/cordoned", "nodeagent/excluded"} {
			if _, marked := node.Annotations[key]; marked {
				return fmt.Errorf("the Node has %s", key)
			}
		}
		for _, pod := range s.allPods("") {
			if mark := markOn(&pod); mark != "" {
				return fmt.Errorf("%s has %s", pod.Name, mark)
			}
		}
		_, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]
		return unless(!excluded, "the Node is excluded from balancers")
	})
}

// notReadyMark is the annotation of a pod that the agent keeps out of its Services.
const notReadyMark = "nodeagent/not-ready"

// markOn names a label or an annotation that the agent has put on a pod, if there is one.
func markOn(pod *corev1.Pod) string {
	for _, key := range []string{notReadyMark, "nodeagent/detached", "nodeagent/held"} {
		if metav1.HasAnnotation(pod.ObjectMeta, key) || metav1.HasLabel(pod.ObjectMeta, key) {
			return key
		}
	}
	return ""
}

// startLoad returns after the balancer has lost no request for a moment, and the load has then run
// long enough for the connection table to show its rate.
func (s *stage) startLoad(options load.Options) *load.Generator {
	s.t.Helper()
	s.awaitServing(options.Addr)
	generator := load.Start(options)
	s.t.Cleanup(func() { generator.Stop() })
	time.Sleep(3 * time.Second)
	if counts := generator.Counts(); counts.Failed > 0 {
		s.t.Fatalf("requests fail before anything has happened: %s", generator.Stop())
	}
	return generator
}

func (s *stage) awaitServing(addr string) {
	s.t.Helper()
	s.eventually(time.Minute, "requests to "+addr+" to succeed", func() error {
		probe := load.Start(load.Options{Addr: addr, Rate: 40, SlowEvery: -1, Timeout: time.Second, Probe: true})
		time.Sleep(300 * time.Millisecond)
		result := probe.Stop()
		return unless(result.Failed == 0, "%s", result)
	})
}

// aftermath is how long the load goes on after a node is off, to show anything still sent to it.
const aftermath = 3 * time.Second

// powerOff runs the real systemctl poweroff, and returns how long the node took to go off.
func (s *stage) powerOff(n *lab.Node, within time.Duration) time.Duration {
	s.t.Helper()
	began := time.Now()
	n.Poweroff()
	took := n.WaitOff(within).Sub(began)
	s.t.Logf("%s was off after %s", n.Name, took.Round(100*time.Millisecond))
	time.Sleep(aftermath)
	return took
}

func (s *stage) readFile(path string) string {
	s.t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		s.t.Fatal(err)
	}
	return string(content)
}
