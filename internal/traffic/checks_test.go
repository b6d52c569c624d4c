package traffic

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/lbderegister/healthcheck"
)

// wantedChecks keeps the last wish.
type wantedChecks struct {
	rig *rig
	healthcheck.Wanted
	resetsUnhealthy bool
	elsewhere       []*corev1.Pod
	excluded        atomic.Bool
}

func (r *rig) recordChecks() *wantedChecks {
	c := &wantedChecks{rig: r}
	r.recordRounds()
	r.node.Checks, r.node.ResetsUnhealthy, r.node.HealthyAfter = c, func() bool { return c.resetsUnhealthy }, 30*time.Second
	r.node.IsExcluded = func(context.Context, string) bool { return c.excluded.Load() }
	r.node.EachPod = func(_ context.Context, _ string, selector map[string]string, visit func(*corev1.Pod) bool) error {
		for _, pod := range slices.Concat(r.pods, c.elsewhere) {
			if labels.SelectorFromSet(selector).Matches(labels.Set(pod.Labels)) && !visit(pod) {
				break
			}
		}
		return nil
	}
	return c
}

func (c *wantedChecks) Want(wanted healthcheck.Wanted) bool { c.Wanted = wanted; return true }
func (*wantedChecks) Answered() int                         { return 0 }
func (*wantedChecks) OutlastAgent()                         {}

func (c *wantedChecks) want(refused, checked []uint16) {
	c.rig.t.Helper()
	var gotRefused, gotChecked []uint16
	for _, entrance := range c.Refused {
		gotRefused = append(gotRefused, entrance.Port)
	}
	for _, port := range c.Checked {
		gotChecked = append(gotChecked, port.Port)
	}
	if !slices.Equal(gotRefused, refused) || !slices.Equal(gotChecked, checked) {
		c.rig.t.Errorf("after %s: refused %v and checked %v, want %v and %v", time.Since(c.rig.began), gotRefused, gotChecked, refused, checked)
	}
}

func ports(numbers ...uint16) []uint16 { return numbers }

func ingressPod(node, revision string, readySince time.Time) *corev1.Pod {
	probe := &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/up"}}}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": "ingress", "controller-revision-hash": revision}},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{ReadinessProbe: probe, Ports: []corev1.ContainerPort{{ContainerPort: 80, HostPort: 80}}}}},
		Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(readySince)}}},
	}
}

func TestChecksFailFromTheRemovalOnAndStaySo(t *testing.T) {
	scenario(t, func(r *rig) {
		checks := r.recordChecks()
		r.services, r.removedAt = append(r.services, service("silent", 30081)), time.Time{}
		r.table = func(w conntrack.Watch) (s conntrack.Summary) {
			if w.Port == webPort {
				s.LastArrival, s.UsualGap = r.began, busyTraffic
			}
			return s
		}
		r.drain(r.deadlines(10, false))
		checks.want(nil, nil)
		r.removedAt = time.Now()
		r.drain(r.deadlines(600, false))
		checks.want(ports(kubeproxy.HealthPort), ports(webPort))
	})
}

func TestABalancerThatResetsGetsNoFailedCheckUntilItHasLetGo(t *testing.T) {
	scenario(t, func(r *rig) {
		checks := r.recordChecks()
		checks.resetsUnhealthy = true
		r.services, r.targeted = append(r.services, service("by label", 30081)), ports(webPort)
		r.arrivals(busyTraffic, 0, 5, 0)
		r.drain(r.deadlines(600, false))
		checks.want(nil, ports(webPort))
	})
}

func TestTheLastTargetKeepsPassingItsChecks(t *testing.T) {
	for name, local := range map[string]bool{"a host port": false, "a Local Service": true} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(r *rig) {
				checks, port, refused := r.recordChecks(), uint16(80), ports(kubeproxy.HealthPort)
				r.pods = []*corev1.Pod{ingressPod("here", "old", r.at(-60))}
				if s := r.services[0]; local {
					s.Local, s.HealthCheckPort, s.Selector, r.pods[0].Spec.Containers[0].Ports = true, 32000, map[string]string{"app": "ingress"}, nil
					port, refused = webPort, append(refused, 32000)
				} else {
					r.services = nil
				}
				r.arrivals(busyTraffic, 0, 999, 0)
				r.drain(r.deadlines(20, false))
				checks.elsewhere = []*corev1.Pod{ingressPod("there", "new", time.Now())}
				r.drain(r.deadlines(45, false))
				checks.want(ports(kubeproxy.HealthPort), nil)
				r.drain(r.deadlines(60, false))
				if checks.want(refused, ports(port)); len(checks.Checked) == 1 && !slices.Equal(checks.Checked[0].ProbePaths, []string{"/up"}) {
					t.Errorf("the probes' paths are %v", checks.Checked[0].ProbePaths)
				}
				checks.excluded.Store(true) // the other node leaves too
				r.drain(r.deadlines(80, false))
				checks.want(ports(kubeproxy.HealthPort), nil)
			})
		})
	}
}

func TestTrafficThatNothingStopsIsRefusedAtTheEndAndReported(t *testing.T) {
	scenario(t, func(r *rig) {
		checks := r.recordChecks()
		r.arrivals(busyTraffic, 0, 999, 0)
		r.drain(r.deadlines(150, false))
		checks.want(ports(kubeproxy.HealthPort), ports(webPort))

		deadlines := r.deadlines(200, true)
		r.mu.Lock()
		r.arrivals(busyTraffic, 0, deadlines.StopBy(refuseAhead).Sub(r.began).Seconds()-0.5, 0)
		r.mu.Unlock()
		r.drain(deadlines)
		checks.want(ports(kubeproxy.HealthPort, webPort), ports(webPort))
		if text := r.wantLedger(ledger.StillArriving); !strings.Contains(text, "192.0.2.7") {
			t.Errorf("the ledger does not name the source: %s", text)
		}

		r.drain(r.deadlines(600, false)) // the shutdown was cancelled
		checks.want(ports(kubeproxy.HealthPort), ports(webPort))
	})
}

func TestOnlyAPortThatNobodyHasDialledIsNotWaitedFor(t *testing.T) {
	for name, c := range map[string]struct {
		prepare func(*rig)
		seconds float64
	}{
		"unused":        {func(*rig) {}, 0},
		"used days ago": {func(r *rig) { r.node.WasUsed = func(conntrack.Entrance) bool { return true } }, 120},
		"targeted":      {func(r *rig) { r.targeted = ports(webPort) }, 120},
		"checked": {func(r *rig) {
			r.table = func(conntrack.Watch) conntrack.Summary { return conntrack.Summary{Checks: 1} }
		}, 120},
		"dialled just now": {func(r *rig) { r.arrivals(time.Minute, 0, 0, 0) }, 120},
		"unseen":           {func(r *rig) { r.dataPlaneErr = context.DeadlineExceeded }, 120},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(r *rig) {
				r.node.WasUsed = func(conntrack.Entrance) bool { return false }
				c.prepare(r)
				r.wantDrainedAt(c.seconds)
			})
		})
	}
}

func TestAPlanSaysWhatStopsAnEntrancesTraffic(t *testing.T) {
	scenario(t, func(r *rig) {
		checks := r.recordChecks()
		var nodeChecks Sample
		want := func(handshakes int, text string) {
			t.Helper()
			r.table = func(conntrack.Watch) conntrack.Summary { return conntrack.Summary{Checks: handshakes} }
			entrances := r.node.Entrances(r.removals())
			samples, _ := r.node.Watcher.Sample(r.t.Context(), entrances)
			got, labelOnly := r.node.StoppedBy(entrances[0], samples["web"], nodeChecks, r.removals())
			if !strings.Contains(got, text) || labelOnly != strings.Contains(text, "alone") {
				t.Errorf("got %q, want %q", got, text)
			}
		}
		want(0, "or a failed health check")
		want(5, "alone, as its checks by TCP cannot be failed")
		checks.resetsUnhealthy = true
		want(0, "label alone")
		nodeChecks.PerSecond = 0.5
		want(5, "the failed check of the node")
		r.targeted = ports(webPort)
		want(5, "API")
	})
}
