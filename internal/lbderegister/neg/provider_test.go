package neg

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/test/gcpfake"
)

var (
	oldPod = netip.MustParseAddrPort("10.1.0.5:8080")
	newPod = netip.MustParseAddrPort("10.2.0.5:8080")
)

// scene has a group over three zones, of which the last has no resource yet.
type scene struct {
	*Provider
	t           *testing.T
	cloud       *gcpfake.Cloud
	web         *gcpfake.Group
	here, there *gcpfake.Instance
}

const webStatus = `{"network_endpoint_groups":{"80":"web"},"zones":["zone-c","zone-b","zone-a"]}`

func run(t *testing.T, test func(s *scene)) {
	synctest.Test(t, func(t *testing.T) {
		s := &scene{t: t, cloud: gcpfake.New(t)}
		s.here = s.cloud.AddInstance(gcpfake.InstanceOptions{Name: "n1", Zone: "zone-a", IP: netip.MustParseAddr("10.0.0.1")})
		s.there = s.cloud.AddInstance(gcpfake.InstanceOptions{Name: "n2", Zone: "zone-b", IP: netip.MustParseAddr("10.0.0.2")})
		s.web = s.cloud.AddGroup(gcpfake.GroupOptions{Name: "web", Zones: []string{"zone-a", "zone-b"}})
		s.web.Attach(oldPod, s.here, "HEALTHY")
		s.Provider = New(s.here.Client())
		test(s)
	})
}

func subjectOf(statuses ...string) lbderegister.Subject {
	subject := lbderegister.Subject{PodAddrs: []netip.Addr{oldPod.Addr()}}
	for i, status := range statuses {
		subject.Services = append(subject.Services, lbderegister.Service{
			Namespace: "default", Name: fmt.Sprint("s", i), Annotations: map[string]string{kubeproxy.NEGAnnotation: status},
		})
	}
	return subject
}

func (s *scene) find(statuses ...string) (groups []lbderegister.Group, err error) {
	err = s.Find(s.t.Context(), subjectOf(statuses...), func(g lbderegister.Group) { groups = append(groups, g) })
	return groups, err
}

func TestADrainFollowsTheGroupAcrossZones(t *testing.T) {
	run(t, func(s *scene) {
		set := lbderegister.NewSet(s.t.Context(), lbderegister.Options{
			Providers: func(context.Context) ([]lbderegister.Provider, error) { return []lbderegister.Provider{s}, nil },
			Subject:   func(context.Context) (lbderegister.Subject, error) { return subjectOf(webStatus), nil },
			Journal:   journal.InMemory(), Notes: &step.Notes{Log: slog.Default()}, Changed: func() {},
		})
		old := lbderegister.Pod{UID: "old", Addrs: []netip.Addr{oldPod.Addr()}}
		others := []lbderegister.Pod{{UID: "new", Addrs: []netip.Addr{newPod.Addr()}}}
		// soon asks as a step does: again and again.
		soon := func(want string, ask func() string) {
			s.t.Helper()
			for range 5 {
				ask()
				time.Sleep(time.Second)
			}
			if got := ask(); got != want {
				s.t.Errorf("got %q, want %q", got, want)
			}
		}
		soon("{Searching:false Unsure:false Direct:true Settle:1m0s ControllerOnly:true}", func() string {
			r := set.Reach(old)
			return fmt.Sprintf("{Searching:%t Unsure:%t Direct:%t Settle:%s ControllerOnly:%t}", r.Searching, r.Unsure, r.Direct, r.Settle, r.ControllerOnly)
		})

		unhealthyIn := func() string { return set.AwaitHealthy(old, others, 1) }
		s.web.Attach(newPod, s.there, "UNKNOWN")
		soon("web", unhealthyIn)
		s.web.Attach(newPod, s.there, "HEALTHY")
		soon("", unhealthyIn)

		removal := func() string {
			_, waiting := set.RemovePod(old)
			return waiting
		}
		soon("web to confirm its removal", removal)
		s.web.Detach(oldPod)
		soon("", removal)
	})
}

func TestFindLeavesOutWhatHoldsNoPodOfTheNode(t *testing.T) {
	run(t, func(s *scene) {
		other := s.cloud.AddGroup(gcpfake.GroupOptions{Name: "other", Zones: []string{"zone-b"}})
		other.Attach(newPod, s.there, "HEALTHY")
		groups, err := s.find("", other.Status(), webStatus, `{"network_endpoint_groups":{"0":"nodes"},"zones":["zone-a"]}`)
		if err != nil || len(groups) != 1 || groups[0].Name != "web" || s.cloud.Requests("/nodes/") > 0 {
			s.t.Errorf("got %+v, %v", groups, err)
		}
	})
}

func TestAZoneThatFailsIsNotReadAsEmpty(t *testing.T) {
	run(t, func(s *scene) {
		s.cloud.Break("/zone-b/", gcpfake.Refuse(500, "internalError", "Internal error"))
		if groups, err := s.find(webStatus); len(groups) > 0 || err == nil || !strings.Contains(err.Error(), "web in zone-b") {
			s.t.Errorf("got %+v, %v", groups, err)
		}
	})
}

func TestADenialOrABadAnnotationIsOnlyAWarning(t *testing.T) {
	run(t, func(s *scene) {
		s.cloud.Break("/compute/", gcpfake.Denied)
		for status, want := range map[string]string{webStatus: "compute.networkEndpointGroups.get", "{": "the Service default/s0"} {
			groups, err := s.find(status)
			if err != nil || len(groups) != 1 || len(groups[0].Members) > 0 || !strings.Contains(fmt.Sprint(groups[0].Warnings), want) {
				s.t.Errorf("%s: got %+v, %v", status, groups, err)
			}
		}
	})
}

func TestStateOf(t *testing.T) {
	for healths, want := range map[string]lbderegister.State{
		"":                  lbderegister.Starting,
		"HEALTHY HEALTHY":   lbderegister.Healthy,
		"HEALTHY UNKNOWN":   lbderegister.Starting,
		"HEALTHY UNHEALTHY": lbderegister.Unhealthy,
		"HEALTHY DRAINING":  lbderegister.Healthy,
		"DRAINING DRAINING": lbderegister.Leaving,
		"SOMETHING_NEW":     lbderegister.Starting,
	} {
		if got := stateOf(strings.Fields(healths)); got != want {
			t.Errorf("%q is state %d, want %d", healths, got, want)
		}
	}
}
