//go:build lab

package e2e

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

const steadyRequest = 80 * time.Millisecond

// keepAlive starts so many clients of HTTP/1.1, and of HTTP/2. They each make a dozen requests a second.
func (s *stage) keepAlive(name, addr string, clients int) (wantSpared func()) {
	all := map[string]*load.Steady{
		"HTTP/1.1 " + name: load.StartSteady(addr, clients, load.HTTP1, steadyRequest),
		"HTTP/2 " + name:   load.StartSteady(addr, clients, load.HTTP2, steadyRequest),
	}
	for _, steady := range all {
		s.t.Cleanup(func() { steady.Stop() })
	}
	return func() {
		s.t.Helper()
		for name, steady := range all {
			result := steady.Stop()
			s.t.Logf("%s: %s", name, result)
			s.wantSpared(name, unless(result.Failed == 0, "%d requests failed", result.Failed))
		}
	}
}

// The backend dies at once on SIGTERM, and its clients never open a connection unless they must.
func TestKeptAliveClientsAreAskedToLeave(t *testing.T) { keptAliveFor(t, 1, 2*time.Second) }

// With no recent arrival, only a trial can show that the balancer has let go.
func TestKeptAliveForLongWithNftables(t *testing.T) { keptAliveFor(t, 2, 22*time.Second) }

func keptAliveFor(t *testing.T, number int, age time.Duration) {
	other := 3 - number
	withControl(t, func(s *stage) {
		s.start(lab.Options{})
		n := s.Node(number)
		s.deploy(app{on: []int{other}, nodePorts: []int32{webPort}})
		s.runWorkloads(workloadSpec{name: "leaving", on: []int{number}})
		balancer := s.labelBalancer(lag, healthChecks()).Addr().String()
		s.installAgent("", nil)
		s.enterThrough(s.Node(other))
		s.awaitServing(balancer)
		pod := s.servingAddr("leaving")

		// The balancer gives the node half of its 80.
		throughNode, toPod := s.keepAlive("through the node", balancer, 80), s.keepAlive("to its pod", pod, 10)
		time.Sleep(time.Second)
		if !s.control {
			time.Sleep(age - time.Second)
		}

		s.wantOffWithin(s.powerOff(n, wholeDrain), noTimer)
		throughNode()
		toPod()
		if !s.control {
			s.wantOutcomeOf(s.lastDrain(n), api.Drained)
		}
	})
}

// BenchmarkKeptAliveTLS counts what is lost where clients cannot be asked. They hold the node to its deadline, so that is short.
func BenchmarkKeptAliveTLS(b *testing.B) {
	for _, name := range []string{"control", "agent"} {
		b.Run(name, func(b *testing.B) {
			s := &stage{t: b, control: name == "control"}
			s.start(lab.Options{})
			s.deploy(app{on: []int{2}, nodePorts: []int32{webPort}, edit: func(d *appsv1.Deployment) {
				backend := &d.Spec.Template.Spec.Containers[0]
				backend.Env, backend.ReadinessProbe.HTTPGet.Scheme = append(backend.Env, corev1.EnvVar{Name: "TLS", Value: "on"}), corev1.URISchemeHTTPS
			}})
			balancer := s.labelBalancer(lag, healthChecks()).Addr().String()
			s.Kubectl("annotate", "node", s.Node(1).Name, "nodeagent/timeout=40s")
			s.installAgent("", nil)
			s.eventually(time.Minute, "requests to succeed", func() error {
				probe := load.StartSteady(balancer, 4, load.HTTPS, steadyRequest)
				time.Sleep(time.Second)
				return unless(probe.Stop().Failed == 0, "%s", probe.Stop())
			})
			clients := load.StartSteady(balancer, 80, load.HTTPS, steadyRequest)
			time.Sleep(2 * time.Second)
			s.powerOff(s.Node(1), wholeDrain)
			result := clients.Stop()
			b.Log(result)
			if !s.control {
				b.Log(s.lastDrain(s.Node(1)).Summary())
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(result.Failed), "failed")
		})
	}
}
