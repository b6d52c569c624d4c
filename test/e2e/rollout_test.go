//go:build lab

package e2e

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/test/controller"
	"github.com/nodeagent/nodeagent/test/haproxy"
	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

// withPreStopHook declares the hook by hand, with a host. In a control nobody answers it.
func withPreStopHook(d *appsv1.Deployment, grace time.Duration) {
	spec := &d.Spec.Template.Spec
	spec.TerminationGracePeriodSeconds = new(int64(grace.Seconds()))
	spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{
		HTTPGet: &corev1.HTTPGetAction{Host: "127.0.0.1", Port: intstr.FromInt32(10288), Path: "/default/" + d.Name},
	}}
}

// timeStops runs begin, and returns how long each pod that matched before it took from its
// deletion to its end.
func (s *stage) timeStops(selector string, within time.Duration, begin func()) map[string]time.Duration {
	s.t.Helper()
	running, deleted, took := map[string]bool{}, map[string]time.Time{}, map[string]time.Duration{}
	for _, pod := range s.pods(selector) {
		running[pod.Name] = true
	}
	began := time.Now()
	begin()
	s.eventually(within, "the pods to stop", func() error {
		now := s.pods(selector)
		for name := range running {
			i := slices.IndexFunc(now, func(pod corev1.Pod) bool { return pod.Name == name })
			if deleted[name].IsZero() || i >= 0 && now[i].DeletionTimestamp == nil {
				deleted[name] = began // the last time at which it is known not to have been deleted
			}
			if i < 0 || kube.IsFinished(&now[i]) {
				took[name] = time.Since(deleted[name]).Round(100 * time.Millisecond)
				delete(running, name)
			}
		}
		began = time.Now()
		return unless(len(running) == 0, "%d are running", len(running))
	})
	return took
}

func TestRolloutBehindALaggingBalancer(t *testing.T) {
	const replicas, balancerLag, sleep = 11, 20 * time.Second, time.Minute
	compare(t, func(s *stage) load.Result {
		s.start(lab.Options{})
		s.deploy(app{edit: func(d *appsv1.Deployment) {
			withPreStopHook(d, 90*time.Second)
			d.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{
				MaxSurge: new(intstr.FromString("100%")), MaxUnavailable: new(intstr.FromInt32(0)),
			}
		}})
		s.Kubectl("scale", "deployment", "web", fmt.Sprint("--replicas=", replicas))
		s.installAgent("", nil)
		s.awaitReady("web", replicas)
		s.eventually(time.Minute, "the endpoints", func() error {
			ready := s.Kubectl("get", "endpointslices", "-l", "kubernetes.io/service-name=web", "-o", "jsonpath={..conditions.ready}")
			return unless(strings.Count(ready, "true") == replicas, "%s", ready)
		})
		balancer := haproxy.Start(s.t, *healthChecks())
		controller.FollowEndpoints(s.t, s.Clientset, controller.EndpointOptions{Service: "web", Add: balancer.Add, Remove: balancer.Remove, Lag: balancerLag})

		traffic := s.startLoad(load.Options{Addr: balancer.Addr().String(), Rate: 100})
		took := s.timeStops("app=web", 3*time.Minute, func() { s.Kubectl("rollout", "restart", "deployment", "web") })
		time.Sleep(aftermath)
		result := traffic.Stop()

		times := slices.Sorted(maps.Values(took))
		s.t.Logf("the %d pods stopped after %s to %s", len(times), times[0], times[len(times)-1])
		if s.control && result.Failed < 24 {
			s.t.Errorf("want dozens of failures in the control, got %s", result)
		}
		if !s.control && (times[0] < balancerLag || times[len(times)-1] >= sleep) {
			s.t.Errorf("want each pod to outlast the lag of %s and beat a sleep of %s, got %v", balancerLag, sleep, took)
		}
		for _, n := range s.Nodes() {
			s.wantLog(n, "holding a preStop hook", "its traffic has gone")
		}
		return result
	})
}

// Each pod is the others' control: the same hook, with and without traffic and an agent.
func TestRolloutHookNeverHoldsTooLong(t *testing.T) {
	const grace, atOnce = 24 * time.Second, 8 * time.Second
	s := &stage{t: t}
	s.start(lab.Options{Nodes: 1})
	for _, name := range []string{"busy", "idle", "alone"} {
		s.deploy(app{name: name, edit: func(d *appsv1.Deployment) { withPreStopHook(d, grace) }})
	}
	s.Kubectl("delete", "service", "busy", "idle", "alone")
	s.Kubectl("scale", "deployment", "busy", "idle", "alone", "--replicas=1")
	s.installAgent("", nil)
	address := map[string]string{}
	for _, name := range []string{"busy", "idle", "alone"} {
		s.awaitReady(name, 1)
		address[name] = netip.AddrPortFrom(kube.PodAddrs(&s.pods("app=" + name)[0])[0], backendPort).String()
	}
	stop := func(name string) time.Duration {
		took := s.timeStops("app="+name, time.Minute, func() { s.Kubectl("scale", "deployment", name, "--replicas=0") })
		t.Logf("the pod %s stopped after %v", name, slices.Collect(maps.Values(took)))
		return slices.Max(slices.Collect(maps.Values(took)))
	}

	if took := stop("idle"); took > atOnce {
		t.Errorf("want a pod with no traffic to stop at once, got %s", took)
	}
	endless := s.startLoad(load.Options{Addr: address["busy"], Rate: 20})
	if took := stop("busy"); took < grace-6*time.Second || took >= grace {
		t.Errorf("want a pod under endless traffic to stop just before its grace period of %s ends, got %s", grace, took)
	}
	endless.Stop()
	s.wantLog(s.Node(1), "it has no traffic", "its grace period is about to end")

	s.Kubectl("-n", "kube-system", "delete", "daemonset", "nodeagent", "--cascade=foreground")
	s.startLoad(load.Options{Addr: address["alone"], Rate: 20})
	if took := stop("alone"); took > atOnce {
		t.Errorf("want a pod to stop at once while the agent is down, got %s", took)
	}
}
