//go:build lab

package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

// workloadSpec is one of several workloads that share a cluster. It runs the backend behind a
// Service with a cluster IP only, as a NodePort with no traffic would hold the node for minutes.
type workloadSpec struct {
	// name is also its Service's, and the value of the label app.
	name string
	// kind defaults to Deployment, and namespace to default.
	kind, namespace string
	// on has the number of each replica's node, in ascending order. A DaemonSet names every node.
	on []int
	// unready is how many replicas never get Ready.
	unready int
	// metadata, spec and service are further YAML fields, each with a comma after it.
	metadata, spec, service string
	noService               bool
	edit                    func(*corev1.PodTemplateSpec)
}

const recreateStrategy = "strategy: {type: Recreate},"

func (w workloadSpec) manifest(replicas int) string {
	template, spec := backendTemplate(w.name), w.spec
	if w.edit != nil {
		w.edit(&template)
	}
	if w.kind == "StatefulSet" {
		spec += "podManagementPolicy: Parallel,"
	}
	if w.kind != "DaemonSet" {
		spec += fmt.Sprintf("replicas: %d,", replicas)
	}
	namespace := cmp.Or(w.namespace, "default")
	manifest := fmt.Sprintf("---\n{apiVersion: apps/v1, kind: %s, metadata: {%s name: %s, namespace: %s}, spec: {%s selector: {matchLabels: %s}, template: %s}}\n",
		cmp.Or(w.kind, "Deployment"), w.metadata, w.name, namespace, spec, asJSON(template.Labels), asJSON(template))
	if !w.noService {
		manifest += serviceManifest(namespace, w.name, "app: "+w.name, w.service)
	}
	return manifest
}

func serviceManifest(namespace, name, selector, fields string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Service, metadata: {name: %s, namespace: %s}, spec: {%s selector: {%s}, ports: [{port: 80, targetPort: %d}]}}\n",
		name, namespace, fields, selector, backendPort)
}

func asJSON[T any](value T) string {
	encoded, _ := json.Marshal(value) // API types always encode
	return string(encoded)
}

// runWorkloads fills one node after another, and returns when the pods are Ready. Nothing ties a pod to its node.
func (s *stage) runWorkloads(workloads ...workloadSpec) {
	s.t.Helper()
	for _, n := range s.Nodes() {
		manifests, replicas := "", map[string]int{}
		for _, w := range workloads {
			replicas[w.name] = len(slices.DeleteFunc(slices.Clone(w.on), func(number int) bool { return number > n.Number && w.kind != "DaemonSet" }))
			manifests += w.manifest(replicas[w.name])
		}
		s.onlyOn(n.Number, func() {
			s.Apply(manifests)
			for _, w := range workloads {
				s.eventually(time.Minute, "the pods of "+w.name, func() error {
					pods := s.allPods("app=" + w.name)
					placed := len(slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool { return pod.Spec.NodeName == "" }))
					ready := len(slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !kube.IsReady(&pod) }))
					return unless(placed == replicas[w.name] && ready >= min(placed, len(w.on)-w.unready), "%d have a node and %d are Ready", placed, ready)
				})
			}
		})
	}
}

func annotatedWith(key, value string) func(*corev1.PodTemplateSpec) {
	return func(template *corev1.PodTemplateSpec) { template.Annotations[key] = value }
}

func readyAfter(delay time.Duration) func(*corev1.PodTemplateSpec) {
	return func(template *corev1.PodTemplateSpec) { slowStart(template, delay) }
}

// takingMemory requests a percentage of a node's memory, which is how a scenario leaves no room.
func (s *stage) takingMemory(percent int64) func(*corev1.PodTemplateSpec) {
	memory := resource.NewQuantity(s.node(s.Node(1)).Status.Allocatable.Memory().Value()/100*percent, resource.BinarySI)
	return func(template *corev1.PodTemplateSpec) {
		template.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceMemory: *memory}
	}
}

// shellContainer runs a script, or with none sleeps until SIGTERM.
func shellContainer(name, script string) corev1.Container {
	container := corev1.Container{Name: name, Image: lab.BusyboxImage, Env: backendTemplate(name).Spec.Containers[0].Env}
	if script != "" {
		container.Command = []string{"sh", "-c", script}
	}
	return container
}

// listenForPods opens a port of the test that pods can reach.
func (s *stage) listenForPods() net.Listener {
	s.t.Helper()
	listener, err := net.Listen("tcp", lab.HostIP+":0")
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// enterThrough routes the test's connections to cluster IPs through a node, whose kube-proxy then
// treats them like those of a pod there. The route is in the lab's own network namespace.
func (s *stage) enterThrough(n *lab.Node) {
	s.t.Helper()
	route := &netlink.Route{Dst: &net.IPNet{IP: net.IPv4(10, 96, 0, 0), Mask: net.CIDRMask(24, 32)}, Gw: net.ParseIP(n.IP)}
	if err := netlink.RouteReplace(route); err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = netlink.RouteDel(route) })
}

// servingAddr returns a Service's cluster IP and port once it answers there. It needs enterThrough.
func (s *stage) servingAddr(name string) string {
	s.t.Helper()
	service, err := s.Clientset.CoreV1().Services("default").Get(s.t.Context(), name, metav1.GetOptions{})
	if err != nil {
		s.t.Fatal(err)
	}
	addr := service.Spec.ClusterIP + ":80"
	s.awaitServing(addr)
	return addr
}

// serviceClients has a load for each Service, by name.
type serviceClients map[string]*load.Generator

// loadServices is startLoad for several Services. The options need no address.
func (s *stage) loadServices(options load.Options, names ...string) serviceClients {
	s.t.Helper()
	clients := serviceClients{}
	for _, name := range names {
		options.Addr = s.servingAddr(name)
		generator := load.Start(options)
		s.t.Cleanup(func() { generator.Stop() })
		clients[name] = generator
	}
	time.Sleep(3 * time.Second)
	for name, generator := range clients {
		if generator.Counts().Failed > 0 {
			s.t.Fatalf("%s: requests fail before anything has happened: %s", name, generator.Stop())
		}
	}
	return clients
}

// wantEachSpared stops the clients. With the agent none may have lost a request, and in a control each must.
func (s *stage) wantEachSpared(clients serviceClients) {
	s.t.Helper()
	var stopping sync.WaitGroup
	for _, generator := range clients {
		stopping.Go(func() { generator.Stop() })
	}
	stopping.Wait()
	for _, name := range slices.Sorted(maps.Keys(clients)) {
		result := clients[name].Stop()
		s.wantSpared(name, unless(result.Failed == 0, "%s", result))
	}
}

// wantSpared is the verdict of bothWays for one workload of several.
func (s *stage) wantSpared(name string, harm error) {
	s.t.Helper()
	switch {
	case s.control && harm == nil:
		s.t.Errorf("%s: the control came to no harm, so the scenario proves nothing", name)
	case s.control:
		s.t.Logf("%s: without the agent: %v", name, harm)
	case harm != nil:
		s.t.Errorf("%s: %v", name, harm)
	}
}

// withControl runs a scenario that gives its own verdicts, without the agent and with it.
func withControl(t *testing.T, scenario func(s *stage)) {
	t.Run("control", func(t *testing.T) { scenario(&stage{t: t, control: true}) })
	t.Run("agent", func(t *testing.T) { scenario(&stage{t: t}) })
}

func (s *stage) askForDrain(n *lab.Node) {
	s.Kubectl("annotate", "node", n.Name, "nodeagent/drain=true")
}

// awaitFirstReport returns the report of a node's first drain, once that has ended.
func (s *stage) awaitFirstReport(n *lab.Node, within time.Duration) api.Drain {
	s.t.Helper()
	s.eventually(within, "the drain of "+n.Name+" to end", func() error {
		record, err := readJournal(n)
		return cmp.Or(err, unless(record.Last != nil, "it has not"))
	})
	return s.lastDrain(n)
}

func (s *stage) wantOutcomeOf(drain api.Drain, want api.Outcome) {
	s.t.Helper()
	s.t.Logf("%s; notes: %q", drain.Summary(), drain.Notes)
	if drain.Outcome != want {
		s.t.Errorf("the outcome is %s, want %s; the ledger has %+v", drain.Outcome, want, drain.Ledger)
	}
}

// wantProblem checks that a pod's entry gives one of the reasons, with a fix.
func (s *stage) wantProblem(drain api.Drain, pod corev1.Pod, reasons ...ledger.Reason) {
	s.t.Helper()
	isWanted := func(p ledger.Problem) bool { return slices.Contains(reasons, p.Reason) && p.Fix != "" }
	if !slices.ContainsFunc(drain.Ledger, func(e ledger.Entry) bool {
		return e.Name == pod.Namespace+"/"+pod.Name && slices.ContainsFunc(e.Problems, isWanted)
	}) {
		s.t.Errorf("%s: want an entry with one of %v and a fix, got %+v", pod.Name, reasons, drain.Ledger)
	}
}

func (s *stage) podsOn(n *lab.Node, app string) []corev1.Pod {
	s.t.Helper()
	return slices.DeleteFunc(s.allPods("app="+app), func(pod corev1.Pod) bool { return pod.Spec.NodeName != n.Name })
}

func (s *stage) podOn(n *lab.Node, app string) corev1.Pod {
	s.t.Helper()
	pods := s.podsOn(n, app)
	if len(pods) != 1 {
		s.t.Fatalf("%s: want one pod on %s, got %d", app, n.Name, len(pods))
	}
	return pods[0]
}

// awaitReadyOn waits until a node has a Ready pod of the app.
func (s *stage) awaitReadyOn(n *lab.Node, app string, within time.Duration) {
	s.t.Helper()
	s.eventually(within, "a Ready pod of "+app+" on "+n.Name, func() error {
		pods := s.podsOn(n, app)
		return unless(slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return kube.IsReady(&pod) }), "none of %d is", len(pods))
	})
}

// awaitAnswerFrom waits until a Service loses no request, and leads to a pod on the node.
func (s *stage) awaitAnswerFrom(n *lab.Node, service string) {
	s.t.Helper()
	addr := s.servingAddr(service)
	s.eventually(time.Minute, service+" to answer from "+n.Name, func() error {
		probe := load.Start(load.Options{Addr: addr, SlowEvery: -1, Timeout: time.Second, Probe: true})
		time.Sleep(100 * time.Millisecond)
		result := probe.Stop()
		return unless(result.Failed == 0 && slices.ContainsFunc(result.Requests, func(r load.Request) bool { return r.Node == n.Name }), "not yet: %s", result)
	})
}

// wantOnlyProblemsOf checks that the node's last drain is incomplete for the sake of these apps, and no other.
func (s *stage) wantOnlyProblemsOf(n *lab.Node, reason ledger.Reason, apps ...string) {
	s.t.Helper()
	if s.control {
		return
	}
	drain := s.awaitFirstReport(n, patience)
	s.wantOutcomeOf(drain, api.Incomplete)
	var got []string
	for _, entry := range drain.Ledger {
		app, _, _ := strings.Cut(strings.TrimPrefix(entry.Name, "default/"), "-")
		if slices.ContainsFunc(entry.Problems, func(p ledger.Problem) bool { return p.Reason == reason }) || !entry.Clean() && !slices.Contains(apps, app) {
			got = append(got, app)
		}
	}
	if got = slices.Compact(got); !slices.Equal(got, apps) {
		s.t.Errorf("want %s for %v and no other's problem, got %v", reason, apps, got)
	}
}
