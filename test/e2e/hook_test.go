//go:build lab

package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/pods/prestop"
	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

// installWithHooks is installAgent with default settings, and deploy/hold-pods.yaml. The workloads must come after it.
func (s *stage) installWithHooks() {
	s.t.Helper()
	if s.control {
		return
	}
	// The lab's Kubernetes has the beta.
	s.Apply(strings.ReplaceAll(s.readFile("../../deploy/hold-pods.yaml"), "k8s.io/v1\n", "k8s.io/v1beta1\n"))
	s.installAgent("", nil)
	owner := metav1.OwnerReference{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "any", UID: "any", Controller: new(true)}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "any", OwnerReferences: []metav1.OwnerReference{owner}}, Spec: backendTemplate("any").Spec}
	s.eventually(patience, "the policy to take effect", func() error {
		admitted, err := s.Clientset.CoreV1().Pods("default").Create(s.t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return unless(err == nil && prestop.Holds(admitted, 10288), "it has not: %v", err)
	})
}

// mixedClients are new and kept-alive connections to some addresses.
type mixedClients struct {
	*stage
	fresh     serviceClients
	keptAlive map[string]*load.Steady
}

func (s *stage) startMixedClients(addrs map[string]string) mixedClients {
	c := mixedClients{s, serviceClients{}, map[string]*load.Steady{}}
	for name, addr := range addrs {
		fresh := load.Start(load.Options{Addr: addr, Rate: 40, SlowEvery: 4, SlowFor: time.Second})
		// With so many, the chance that none is connected to one pod of two is 1 in 4,096.
		keptAlive := load.StartSteady(addr, 12, load.HTTP1, 4*steadyRequest)
		c.fresh[name], c.keptAlive[name] = fresh, keptAlive
		s.t.Cleanup(func() {
			fresh.Stop()
			keptAlive.Stop()
		})
	}
	time.Sleep(3 * time.Second)
	return c
}

func (s *stage) servingAddrs(names ...string) map[string]string {
	s.t.Helper()
	addrs := map[string]string{}
	for _, name := range names {
		addrs[name] = s.servingAddr(name)
	}
	return addrs
}

func (c mixedClients) wantAllSpared() {
	c.t.Helper()
	for _, steady := range c.keptAlive {
		go steady.Stop()
	}
	c.wantEachSpared(c.fresh)
	for _, name := range slices.Sorted(maps.Keys(c.keptAlive)) {
		result := c.keptAlive[name].Stop()
		c.wantSpared(name+", kept alive", unless(result.Failed == 0, "%s", result))
	}
}

// lastRequestTo needs wantAllSpared to have run.
func (c mixedClients) lastRequestTo(name string, pod corev1.Pod) time.Time {
	result := c.fresh[name].Stop()
	result.Requests = slices.Concat(result.Requests, c.keptAlive[name].Stop().Requests)
	var last time.Time
	for _, request := range result.Requests {
		if request.Pod == pod.Name && request.End.After(last) {
			last = request.End
		}
	}
	return last
}

func onHostNetwork(template *corev1.PodTemplateSpec) { template.Spec.HostNetwork = true }

func TestHookHoldsPodsWhoeverStopsThem(t *testing.T) {
	withControl(t, func(s *stage) {
		both := []int{1, 2}
		s.start(lab.Options{})
		s.installWithHooks()
		s.runWorkloads(
			workloadSpec{name: "deleted", on: []int{1}},
			workloadSpec{name: "shrunk", on: both},
			workloadSpec{name: "rolled", on: both},
			workloadSpec{name: "members", kind: "StatefulSet", on: both},
			workloadSpec{name: "daemon", kind: "DaemonSet", on: both, edit: onHostNetwork},
			workloadSpec{name: "idle", on: both},
		)
		s.enterThrough(s.Node(2))
		deleted := s.podOn(s.Node(1), "deleted")
		clients := s.startMixedClients(s.servingAddrs("deleted", "shrunk", "rolled", "members", "daemon"))

		rolling := []string{"deployment/rolled", "statefulset/members", "daemonset/daemon"}
		s.Kubectl(append([]string{"rollout", "restart"}, rolling...)...)
		s.Kubectl("scale", "deployment", "shrunk", "idle", "--replicas=1")
		s.Kubectl("delete", "pod", deleted.Name)
		gone := time.Now()
		for _, workload := range rolling {
			s.Kubectl("rollout", "status", workload, "--timeout=3m")
		}
		for name, replicas := range map[string]int{"shrunk": 1, "idle": 1, "rolled": 2} {
			s.awaitReady(name, replicas)
		}
		time.Sleep(aftermath)
		clients.wantAllSpared()
		if s.control {
			return
		}
		s.t.Logf("the deleted pod was gone %s after its last request", gone.Sub(clients.lastRequestTo("deleted", deleted)).Round(100*time.Millisecond))
		for line := range strings.Lines(s.agentLog(s.Node(1)) + s.agentLog(s.Node(2))) {
			if _, rest, returns := strings.Cut(line, `"a preStop hook returns" `); returns {
				if s.t.Log(strings.TrimSpace(rest)); strings.Contains(rest, "grace period") {
					s.t.Error("a timer has ended that wait, and not its traffic")
				}
			}
		}
	})
}

func TestHookBlocksNothingWithoutTheAgent(t *testing.T) {
	s := &stage{t: t}
	s.start(lab.Options{Nodes: 1})
	n := s.Node(1)
	s.installWithHooks()
	s.runWorkloads(workloadSpec{name: "held", on: []int{1}}, workloadSpec{name: "later", on: []int{1}})
	// With endless traffic to its own address, a pod is held for all of its two minutes.
	remove := func(name string) {
		pod := s.podOn(n, name)
		s.startLoad(load.Options{Addr: fmt.Sprint(pod.Status.PodIP, ":", backendPort), Rate: 20, SlowEvery: -1, Probe: true})
		s.Kubectl("delete", "pod", pod.Name, "--wait=false")
	}
	remove("held")
	s.awaitLog(n, patience, "holding a preStop hook")
	time.Sleep(12 * time.Second)
	if len(s.podsOn(n, "held")) != 2 {
		t.Fatal("the pod is not being held")
	}
	s.kill(n, "agent")
	s.eventually(time.Minute, "the pod to stop with the agent", func() error { return unless(len(s.podsOn(n, "held")) == 1, "it has not") })

	s.Kubectl("-n", "kube-system", "delete", "daemonset", "nodeagent", "--cascade=foreground")
	remove("later")
	s.eventually(time.Minute, "a pod to stop with no agent", func() error { return unless(len(s.podsOn(n, "later")) == 1, "it has not") })
}

// shipper has a preStop hook of its own, and takes its time over SIGTERM.
const shipper = `{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: shipper}, spec: {selector: {matchLabels: {app: shipper}}, template: {
	metadata: {labels: {app: shipper}}, spec: {volumes: [{name: out, hostPath: {path: /srv/out, type: DirectoryOrCreate}}], containers: [{
	name: app, image: "` + lab.BusyboxImage + `", volumeMounts: [{name: out, mountPath: /out}],
	command: [sh, -c, 'trap "sleep 2; echo flushed >>/out/log; exit" TERM; sleep 9999 & wait'],
	lifecycle: {preStop: {exec: {command: [sh, -c, "echo hook >>/out/log"]}}}}]}}}}`

// inKubeletsShutdown powers off a node with a replica, an only replica, a member and a DaemonSet's pod.
func inKubeletsShutdown(t *testing.T, kubelet string, install func(*stage), protection string) {
	withControl(t, func(s *stage) {
		both := []int{1, 2}
		s.start(lab.Options{KubeletExtra: kubelet})
		n := s.Node(1)
		install(s)
		s.Apply(shipper)
		s.deploy(web)
		s.runWorkloads(workloadSpec{name: "only", on: []int{1}}, workloadSpec{name: "members", kind: "StatefulSet", on: both}, workloadSpec{name: "daemon", kind: "DaemonSet", on: both})
		s.awaitReady("shipper", 2)
		s.enterThrough(s.Node(2))
		addrs := s.servingAddrs("only", "members", "daemon")
		addrs["web"] = s.handMadeBalancer(webPort, "/healthz", 0)
		if !s.control {
			s.eventually(patience, "the node to be protected", func() error {
				message := s.awaitProtection(n, api.ReasonLockHeld)
				return unless(strings.HasSuffix(message, protection), "it is, as %q", message)
			})
		}
		clients := s.startMixedClients(addrs)
		s.powerOff(n, wholeDrain)
		clients.wantAllSpared()
		if flushed, err := n.ReadFile("/srv/out/log"); flushed != "hook\nflushed\n" {
			s.t.Errorf("the pod that stays wrote %q, %v", flushed, err)
		}
		if !s.control {
			s.t.Log(s.lastDrain(n).Summary())
		}
	})
}

func TestKubeletsShutdownOf30Seconds(t *testing.T) {
	inKubeletsShutdown(t, gracefulShutdown, (*stage).installWithHooks, "for 15s")
}

// These are the periods of EKS, whose kubelet asks the API server who may read its settings.
func TestKubeletsShutdownOf150Seconds(t *testing.T) {
	const settings = "shutdownGracePeriod: 150s\nshutdownGracePeriodCriticalPods: 30s\nauthentication: {webhook: {enabled: true}}\nauthorization: {mode: Webhook}"
	inKubeletsShutdown(t, settings, (*stage).installWithHooks, "for 1m30s")
}

func TestKubeletsShutdownBehindAGate(t *testing.T) {
	const bands = "shutdownGracePeriodByPodPriority: [{priority: -1000, shutdownGracePeriodSeconds: 200}, {priority: 0, shutdownGracePeriodSeconds: 20}]"
	inKubeletsShutdown(t, bands, func(s *stage) {
		if !s.control {
			s.installChart(chartDir, "{}", nil, "holdPods=false", "kubelet.gate=true")
			s.awaitAgents(s.Nodes()...)
			s.Kubectl("-n", "kube-system", "rollout", "status", "daemonset/nodeagent-gate", "--timeout=2m")
		}
	}, "for 15s")
}

// BenchmarkManyHooks measures the agent while it holds 100 pods of its node.
func BenchmarkManyHooks(b *testing.B) {
	const replicas = 100
	s := &stage{t: b}
	s.start(lab.Options{Nodes: 1})
	s.installWithHooks()
	spec := workloadSpec{name: "many", edit: func(template *corev1.PodTemplateSpec) {
		template.Spec.Containers[0].ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(backendPort)}}}
	}}
	s.Apply(spec.manifest(replicas))
	s.awaitReady("many", replicas)
	s.enterThrough(s.Node(1))
	s.startLoad(load.Options{Addr: s.servingAddr("many"), Rate: 300, SlowEvery: -1, Probe: true})
	agent := findProcess(s.Node(1), "run")
	s.Kubectl("delete", "deployment", "many", "--cascade=foreground")
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(strings.Count(s.agentLog(s.Node(1)), "holding a preStop hook")), "hooks")
	b.ReportMetric(agent.megabytes("VmHWM"), "MB-peak")
}
