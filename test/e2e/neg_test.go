//go:build lab

package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/test/gcpfake"
	"github.com/nodeagent/nodeagent/test/haproxy"
	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

// gcpZones has one for each node, so a replacement always starts in another zone.
var gcpZones = []string{"us-central1-a", "us-central1-b"}

// gcpProject is a Compute Engine stand-in whose instances are the lab's nodes. n1 is the one that leaves.
type gcpProject struct {
	*gcpfake.Cloud
	stage   *stage
	leaving *gcpfake.Instance
}

func (s *stage) startOnGCP() *gcpProject {
	s.t.Helper()
	s.start(lab.Options{
		Nodes:      len(gcpZones),
		ProviderID: func(n int) string { return gcpfake.ProviderID(gcpZones[n-1], fmt.Sprint("n", n)) },
		Labels:     func(n int) map[string]string { return map[string]string{corev1.LabelTopologyZone: gcpZones[n-1]} },
	})
	p := &gcpProject{Cloud: gcpfake.Start(s.t, lab.HostIP), stage: s}
	for _, n := range s.Nodes() {
		instance := p.AddInstance(gcpfake.InstanceOptions{
			Name: n.Name, Zone: gcpZones[n.Number-1], IP: netip.MustParseAddr(n.IP),
			PowerOff: func() { _, _ = n.TryRun("systemctl", "poweroff") }, // the node may go off before it answers
			CutPower: n.CutPower,
		})
		if n.Number == 1 {
			p.leaving = instance
		}
	}
	return p
}

// negApp is web behind a network endpoint group, and its pod on the node that leaves.
type negApp struct {
	*gcpfake.Group
	stage    *stage
	pod      string
	endpoint netip.AddrPort
	// deleted gets the moment when the pod was told to stop.
	deleted chan time.Time
}

func (p *gcpProject) webInNEG(balancerLag time.Duration, edit func(*appsv1.Deployment)) *negApp {
	s := p.stage
	s.t.Helper()
	a := &negApp{stage: s, deleted: make(chan time.Time, 1), Group: p.AddGroup(gcpfake.GroupOptions{
		Name: "k8s1-web-80", Zones: gcpZones, Lag: balancerLag,
		Traffic: &haproxy.Options{Host: lab.HostIP, Check: "/healthz", CheckInterval: 500 * time.Millisecond, UnhealthyLag: 5 * time.Second},
	})}
	a.Follow(s.Clientset, "web")
	s.deploy(app{on: []int{1, 2}, edit: edit, editService: func(service *corev1.Service) {
		service.Annotations = map[string]string{kubeproxy.NEGAnnotation: a.Status()}
	}})
	for _, pod := range s.pods("app=web") {
		endpoint := netip.AddrPortFrom(netip.MustParseAddr(pod.Status.PodIP), backendPort)
		s.eventually(time.Minute, pod.Name+" to be healthy", func() error { return unless(a.Healthy(endpoint), "it is not") })
		if pod.Spec.NodeName == p.leaving.Name {
			a.pod, a.endpoint = pod.Name, endpoint
		}
	}
	s.installAgent("", p.Env())

	changes, err := s.Clientset.CoreV1().Pods("default").Watch(s.t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + a.pod})
	if err != nil {
		s.t.Fatal(err)
	}
	go func() {
		defer changes.Stop()
		for change := range changes.ResultChan() {
			if pod, ok := change.Object.(*corev1.Pod); ok && pod.DeletionTimestamp != nil {
				a.deleted <- time.Now()
				return
			}
		}
	}()
	return a
}

// wantStoppedLast checks the order: out of the group, then the last request, and only then SIGTERM.
func (a *negApp) wantStoppedLast(began time.Time, result load.Result) {
	t := a.stage.t
	t.Helper()
	if a.stage.control {
		if len(result.Failures["status 502"]) == 0 {
			t.Errorf("want 502 for the dead endpoint, got %s", result)
		}
		return
	}
	served := slices.DeleteFunc(slices.Clone(result.Requests), func(r load.Request) bool { return r.Pod != a.pod })
	if len(a.deleted) == 0 || len(served) == 0 {
		t.Errorf("want %s to serve and then be evicted; it served %d requests", a.pod, len(served))
		return
	}
	deleted := <-a.deleted
	last := slices.MaxFunc(served, func(a, b load.Request) int { return a.End.Compare(b.End) }).End
	detached, stopped := a.Left(a.endpoint)
	t.Logf("the old pod was detached after %.1f s, served until %.1f s, and was evicted after %.1f s",
		detached.Sub(began).Seconds(), last.Sub(began).Seconds(), deleted.Sub(began).Seconds())
	if stopped.IsZero() || deleted.Before(stopped) || deleted.Before(last) || last.Sub(detached) < a.Lag-time.Second {
		t.Error("want it to serve through the balancer's lag, and to be evicted after that")
	}
}

func (p *gcpProject) powerOffInNEG(edit func(*appsv1.Deployment)) load.Result {
	s := p.stage
	group := p.webInNEG(gcpfake.Lag, edit)
	traffic := s.startLoad(load.Options{Addr: group.Addr().String()})
	began := time.Now()
	s.powerOff(s.Node(1), wholeDrain)
	result := traffic.Stop()
	group.wantStoppedLast(began, result)
	s.wantLog(s.Node(1), drainedCleanly)
	return result
}

func TestNEGPoweroff(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		// Ready at once, and healthy in the group only later.
		result := s.startOnGCP().powerOffInNEG(func(d *appsv1.Deployment) {
			d.Spec.Template.Spec.Containers[0].ReadinessProbe = nil
			slowStart(&d.Spec.Template, 4*time.Second)
		})
		s.wantLog(s.Node(1), "its replacement to be healthy in k8s1-web-80")
		return result
	})
}

// The control is that of TestNEGPoweroff.
func TestNEGPoweroffWithComputeDenied(t *testing.T) {
	s := &stage{t: t}
	gcp := s.startOnGCP()
	gcp.Break("/compute/", gcpfake.Denied)
	wantNoLoss(t, gcp.powerOffInNEG(nil))
	s.wantLog(s.Node(1), "going on by the connection table for k8s1-web-80", "compute.networkEndpointGroups.get")
}

// The wait for the replacement comes out of the 30 s too. The usual lag
// fits in the rest with under a second to spare, which a busy machine would use up.
func TestNEGPreemption(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		const shortLag = 10 * time.Second
		gcp := s.startOnGCP()
		group := gcp.webInNEG(shortLag, func(*appsv1.Deployment) {})
		traffic := s.startLoad(load.Options{Addr: group.Addr().String()})
		began := time.Now()
		gcp.leaving.Preempt()
		s.Node(1).WaitOff(gcpfake.SpotLimit + patience)
		time.Sleep(aftermath)
		result := traffic.Stop()
		group.wantStoppedLast(began, result)
		s.wantLog(s.Node(1), "trigger=preemption", "trigger=shutdown", "the drain has ended")
		return result
	})
}

func TestNEGMaintenanceBehindAnInstanceGroup(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		gcp := s.startOnGCP()
		s.deploy(web)
		balancer := s.labelBalancer(gcpfake.Lag, healthChecks())
		s.installAgent("", gcp.Env())
		traffic := s.startLoad(load.Options{Addr: balancer.Addr().String()})

		n, warning := s.Node(1), time.Minute
		if s.control {
			warning = time.Second // nothing would use the time
		}
		gcp.leaving.Maintain(gcpfake.Terminate, warning)
		n.WaitOff(warning + wholeDrain)
		time.Sleep(aftermath)
		s.wantLog(n, "trigger=maintenance", drainedCleanly, "releasing at once")
		if calls := gcp.Requests("/compute/"); calls > 0 {
			s.t.Errorf("want no call to Compute without an endpoint group, got %d", calls)
		}
		return traffic.Stop()
	})
}
