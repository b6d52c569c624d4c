//go:build lab

package e2e

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

// keepBusy opens 20 kept-alive connections to a Service, which each make two requests a second.
func (s *stage) keepBusy(service string) (clients []*load.Held) {
	s.t.Helper()
	addr := s.servingAddr(service)
	for range 20 {
		client, err := load.Busy(addr, 500*time.Millisecond)
		if err != nil {
			s.t.Fatal(err)
		}
		s.t.Cleanup(client.Close)
		clients = append(clients, client)
	}
	return clients
}

// uneditable keeps a pod's clients from being asked to leave, as TLS would.
var uneditable = annotatedWith("nodeagent/edit-responses", "false")

func endedBefore(clients []*load.Held, moment time.Time) (count int) {
	for _, client := range clients {
		if ended := client.State().Ended; !ended.IsZero() && ended.Before(moment) {
			count++
		}
	}
	return count
}

// A pod that does not ask for it is in TestWorkloadsThatComeToHarmAreInTheLedger.
func TestWorkloadConnectionsEndBetweenRequests(t *testing.T) {
	withControl(t, func(s *stage) {
		s.start(lab.Options{})
		n, one := s.Node(1), []int{1}
		closePooled := func(template *corev1.PodTemplateSpec) {
			uneditable(template)
			template.Annotations["nodeagent/close-pooled"] = "true"
		}
		s.runWorkloads(
			workloadSpec{name: "pooled", on: one, edit: closePooled},
			workloadSpec{name: "hooked", on: one, edit: func(template *corev1.PodTemplateSpec) {
				closePooled(template)
				withPreStopSleep(template)
			}},
			// Even here, a silent connection whose request has no answer yet is in use.
			workloadSpec{name: "request", on: one, edit: closePooled},
			workloadSpec{name: "download", on: one},
		)
		s.installAgent("", nil)
		s.enterThrough(s.Node(2))
		fates, busy := s.watchFates(), map[string][]*load.Held{"pooled": s.keepBusy("pooled"), "hooked": s.keepBusy("hooked")}
		pods := map[string]corev1.Pod{"pooled": s.podOn(n, "pooled"), "hooked": s.podOn(n, "hooked")}
		clients := s.loadServices(load.Options{Rate: 20, KeepAlive: true, SlowEvery: -1}, "pooled", "hooked")
		for _, name := range []string{"request", "download"} {
			const onlyOnce = 1.0 / 3600
			clients[name] = load.Start(load.Options{
				Addr: s.servingAddr(name), Rate: onlyOnce, SlowEvery: 1, SlowFor: 45 * time.Second, Timeout: time.Minute, Download: name == "download",
			})
		}
		time.Sleep(time.Second)

		s.powerOff(n, 3*time.Minute)
		s.wantEachSpared(clients)
		if s.control {
			return
		}
		// The agent cannot see whether a request crossed a reset.
		s.wantOnlyProblemsOf(n, ledger.ConnectionsCut, "hooked", "pooled")
		for name, held := range busy {
			if closed := endedBefore(held, fates.of(pods[name]).stopping); closed < len(held) {
				s.t.Errorf("%s: only %d of %d connections were closed before the pod was stopped", name, closed, len(held))
			}
		}
	})
}

// TestPoweroffEndsIdleConnections is the control: there the same connections are reset.
func TestWorkloadIdleConnectionsOutlastARequestedDrain(t *testing.T) {
	s := &stage{t: t}
	s.start(lab.Options{})
	n := s.Node(1)
	s.deploy(app{on: []int{2}, nodePorts: []int32{webPort}})
	s.runWorkloads(workloadSpec{name: "leaving", on: []int{1}})
	balancer := s.labelBalancer(2*time.Second, healthChecks())
	s.installAgent("", nil)
	s.enterThrough(s.Node(2))
	idleAt := func(addr string) []*load.Held {
		s.awaitServing(addr)
		clients, err := load.Idle(addr, 10)
		if err != nil {
			t.Fatal(err)
		}
		for _, client := range clients {
			t.Cleanup(client.Close)
		}
		return clients
	}
	throughNode, toPod := idleAt(fmt.Sprint(n.IP, ":", webPort)), idleAt(s.servingAddr("leaving"))
	traffic, fates, pod := s.startLoad(load.Options{Addr: balancer.Addr().String()}), s.watchFates(), s.podOn(n, "leaving")

	s.askForDrain(n)
	s.wantOutcomeOf(s.awaitFirstReport(n, 3*time.Minute), api.Drained)
	time.Sleep(aftermath)
	if ended := endedBefore(throughNode, time.Now()); ended > 0 {
		t.Errorf("web: %d idle connections through the node were ended", ended)
	}
	fates.awaitStopping(time.Second, pod)
	if ended := endedBefore(toPod, fates.of(pod).stopping.Add(-watchLag)); ended > 0 {
		t.Errorf("leaving: %d idle connections were ended while the pod ran", ended)
	}
	wantNoLoss(t, traffic.Stop())
}
