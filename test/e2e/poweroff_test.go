//go:build lab

package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/test/awsfake"
	"github.com/nodeagent/nodeagent/test/haproxy"
	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

const lag = 10 * time.Second

// wantOffWithin checks that the agent waited for the traffic, and for no timer.
func (s *stage) wantOffWithin(took, limit time.Duration) {
	s.t.Helper()
	if !s.control && took > limit {
		s.t.Errorf("the node was off after %s, want at most %s", took, limit)
	}
}

// behindNLB powers a node off behind a balancer that the agent can speak to.
func behindNLB(s *stage) (load.Result, time.Duration) {
	aws := s.startOnAWS(2)
	s.deploy(web)
	group := aws.targetGroup(awsfake.TargetGroupOptions{Lag: lag, Delay: 300 * time.Second}, webPort)
	aws.followLabel(group, 3*time.Second)
	s.installAgent("", aws.Env())

	traffic := s.startLoad(load.Options{Addr: group.Addr().String()})
	took := s.powerOff(s.Node(1), wholeDrain)
	s.eventually(time.Minute, "the balancer to stop using the node", func() error {
		return unless(group.Health(aws.instance(1).Target(webPort)) != awsfake.Healthy, "it is healthy")
	})
	aws.wantNoDenials()
	return traffic.Stop(), took
}

func TestPoweroffBehindNLB(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		result, took := behindNLB(s)
		s.wantOffWithin(took, noTimer)
		s.wantLog(s.Node(1), drainedCleanly)
		return result
	})
}

// lastServedBy is when the last request ended that a pod on the node has answered.
// The pods that do not know their node must be named.
func lastServedBy(n *lab.Node, result load.Result, pods ...string) (last time.Time) {
	for _, request := range result.Requests {
		if (request.Node == n.Name || slices.Contains(pods, request.Pod)) && request.End.After(last) {
			last = request.End
		}
	}
	return last
}

// total adds up the results of several loads.
func total(generators ...*load.Generator) load.Result {
	sum := load.Result{Failures: map[load.Cause][]load.Request{}}
	for _, generator := range generators {
		result := generator.Stop()
		sum.Sent, sum.Failed = sum.Sent+result.Sent, sum.Failed+result.Failed
		sum.Requests = append(sum.Requests, result.Requests...)
		for cause, requests := range result.Failures {
			sum.Failures[cause] = append(sum.Failures[cause], requests...)
		}
	}
	return sum
}

// An ALB pools its connections to the nodes, so they must go idle or be asked to leave.
func TestPoweroffBehindALBAndCLB(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		const secondPort = webPort + 1
		aws := s.startOnAWS(2)
		s.deploy(app{on: []int{1, 2}, nodePorts: []int32{webPort, secondPort}})
		bothPorts := aws.targetGroup(awsfake.TargetGroupOptions{Kind: awsfake.ALB, Lag: lag}, webPort, secondPort)
		onePort := aws.targetGroup(awsfake.TargetGroupOptions{Kind: awsfake.ALB, Lag: lag / 2}, secondPort)
		classic := aws.AddClassic(awsfake.ClassicOptions{
			Listeners: []awsfake.Listener{{InstancePort: webPort}, {InstancePort: secondPort}},
			Draining:  true, Lag: lag, Traffic: healthChecks(),
		})
		classic.Seed(aws.instances...)
		s.installAgent("", aws.Env())

		loads := []*load.Generator{
			s.startLoad(load.Options{Addr: bothPorts.Addr().String(), Rate: 40}),
			s.startLoad(load.Options{Addr: onePort.Addr().String(), Rate: 20, KeepAlive: true}),
			s.startLoad(load.Options{Addr: classic.Addr(0).String(), Rate: 20}),
			s.startLoad(load.Options{Addr: classic.Addr(1).String(), Rate: 20}),
		}
		took := s.powerOff(s.Node(1), wholeDrain)
		s.wantOffWithin(took, 2*time.Minute) // pooled connections must first go idle
		if leaving := aws.instance(1); !s.control {
			aws.awaitHealth(bothPorts, leaving.Target(webPort), awsfake.Draining)
			aws.awaitHealth(bothPorts, leaving.Target(secondPort), awsfake.Draining)
			aws.awaitHealth(onePort, leaving.Target(secondPort), awsfake.Draining)
			if health := classic.Health(leaving); health != awsfake.ClassicDraining && health != awsfake.ClassicNotRegistered {
				s.t.Errorf("the CLB says %v", health)
			}
		}
		aws.wantNoDenials()
		return total(loads...)
	})
}

func TestPoweroffWithOnlyTheLabel(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		s.start(lab.Options{})
		s.deploy(web)
		balancer := s.labelBalancer(lag, healthChecks())
		// The agent gets no settings. The stand-in is there only to count the calls that must not come.
		witness := awsfake.Start(s.t, awsfake.Options{Host: lab.HostIP})
		s.installAgent("", witness.Env())

		traffic := s.startLoad(load.Options{Addr: balancer.Addr().String()})
		s.wantOffWithin(s.powerOff(s.Node(1), wholeDrain), noTimer)
		if calls := len(witness.MetadataRequests()) + len(witness.Calls()); calls > 0 {
			s.t.Errorf("%d calls went to a cloud that the Node does not name", calls)
		}
		s.wantLog(s.Node(1), drainedCleanly)
		return traffic.Stop()
	})
}

func TestPoweroffWithPolicyLocal(t *testing.T) {
	for i, mode := range []string{"iptables", "nftables"} {
		t.Run(mode, func(t *testing.T) {
			compare(t, func(s *stage) load.Result {
				aws := s.startOnAWS(2)
				s.deploy(app{on: []int{1, 2}, nodePorts: []int32{webPort}, local: true})
				group := aws.targetGroup(awsfake.TargetGroupOptions{Lag: lag}, webPort)
				s.installAgent("", aws.Env())

				leaving := s.Node(i + 1)
				if leaving.ProxyMode != mode {
					s.t.Fatalf("%s is in mode %s", leaving.Name, leaving.ProxyMode)
				}
				traffic := s.startLoad(load.Options{Addr: group.Addr().String()})
				s.powerOff(leaving, wholeDrain)
				s.wantLog(leaving, "the entrance default/web tcp/30080 to drain", drainedCleanly)
				s.t.Logf("off %s after its last request", leaving.WaitOff(0).Sub(lastServedBy(leaving, traffic.Stop())).Round(100*time.Millisecond))
				return traffic.Stop()
			})
		})
	}
}

func TestPoweroffWithOneReplicaAndABudget(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		s.start(lab.Options{})
		s.deploy(app{on: []int{2}, nodePorts: []int32{webPort}})
		s.budget("web", "web", "minAvailable: 1")
		balancer := s.labelBalancer(lag, healthChecks())
		s.installAgent("", nil)

		traffic := s.startLoad(load.Options{Addr: balancer.Addr().String()})
		s.wantOffWithin(s.powerOff(s.Node(2), wholeDrain), noTimer)
		s.wantLog(s.Node(2), "started a replacement", "evicted a pod", drainedCleanly)
		return traffic.Stop()
	})
}

func TestPoweroffWithSparseTraffic(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		const longLag = 25 * time.Second
		aws := s.startOnAWS(2)
		s.deploy(web)
		// Slow checks, as a cloud's are, or the control would lose nothing at this rate.
		checks := healthChecks()
		checks.CheckInterval = 10 * time.Second
		group := aws.targetGroup(awsfake.TargetGroupOptions{Lag: longLag, Traffic: checks}, webPort)
		s.installAgent("", aws.Env())

		// The probe goes to the other node, so that this one's table shows only the real rate.
		s.awaitServing(s.Node(2).IP + ":30080")
		traffic := load.Start(load.Options{Addr: group.Addr().String(), Rate: 1.0 / 3})
		time.Sleep(12 * time.Second)
		began := time.Now()
		took := s.powerOff(s.Node(1), wholeDrain)
		if !s.control && took < longLag {
			s.t.Errorf("the node was off after %s, while the balancer was still sending", took)
		}
		time.Sleep(time.Until(began.Add(12 * time.Second)))
		s.wantLog(s.Node(1), drainedCleanly)
		return traffic.Stop()
	})
}

func TestPoweroffWithHealthChecksThatGoOn(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		s.start(lab.Options{})
		s.installWithHooks()
		s.deploy(web)
		balancer := s.labelBalancer(lag, healthChecks())
		prober := haproxy.Start(s.t, haproxy.Options{Host: lab.HostIP, Check: haproxy.TCPCheck, CheckInterval: 200 * time.Millisecond})
		leaving := netip.AddrPortFrom(netip.MustParseAddr(s.Node(1).IP), webPort)
		prober.Probe(leaving)

		traffic := s.startLoad(load.Options{Addr: balancer.Addr().String()})
		if !prober.Healthy(leaving) {
			s.t.Fatal("the checks do not reach the node")
		}
		if !s.control {
			s.awaitDoctor(s.Node(1), ailment{check: "entrances", result: api.CheckWarned, says: "/in-service"})
		}
		s.wantOffWithin(s.powerOff(s.Node(1), wholeDrain), noTimer)
		return traffic.Stop()
	})
}

func TestPoweroffEndsIdleConnections(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		s.start(lab.Options{DualStack: true})
		dualStack := web
		dualStack.editService = preferDualStack
		s.deploy(dualStack)
		balancer := s.labelBalancer(lag, healthChecks())
		s.installAgent("traffic: {idleAfter: 10s}", nil)

		traffic := s.startLoad(load.Options{Addr: balancer.Addr().String(), KeepAlive: true, MaxAge: 4 * time.Second})
		leaving := s.Node(1)
		var clients []*load.Held
		for _, addr := range []string{leaving.IP + ":30080", "[" + leaving.IPv6 + "]:30080"} {
			s.awaitServing(addr)
			idle, err := load.Idle(addr, 20)
			if err != nil {
				s.t.Fatal(err)
			}
			if !slices.ContainsFunc(idle, func(c *load.Held) bool { return c.Node == "n2" }) {
				s.t.Fatal("no connection was forwarded to the other node")
			}
			clients = append(clients, idle...)
		}
		leaving.Poweroff()
		off := leaving.WaitOff(wholeDrain)
		time.Sleep(aftermath)

		hanging := 0
		for _, client := range clients {
			if ended := client.State().Ended; ended.IsZero() || ended.After(off) {
				hanging++
			}
			client.Close()
		}
		s.t.Logf("%d of %d idle clients were left hanging", hanging, len(clients))
		if (hanging > 0) != s.control {
			s.t.Error("want that to happen in the control alone")
		}
		return traffic.Stop()
	})
}

func TestPoweroffCutsAStreamAtTheDeadline(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		const timeout = 40 * time.Second
		s.start(lab.Options{})
		s.deploy(app{on: []int{2}, nodePorts: []int32{webPort}})
		balancer := s.labelBalancer(lag, healthChecks())
		leaving := s.Node(1)
		s.Kubectl("annotate", "node", leaving.Name, fmt.Sprint("nodeagent/timeout=", timeout))
		s.installAgent("", nil)

		traffic := s.startLoad(load.Options{Addr: balancer.Addr().String()})
		stream, err := load.Stream(leaving.IP + ":30080")
		if err != nil {
			s.t.Fatal(err)
		}
		defer stream.Close()
		began := time.Now()
		s.wantOffWithin(s.powerOff(leaving, wholeDrain), timeout+offSlack)
		if cut := stream.State().Ended; !s.control && (cut.IsZero() || cut.Sub(began) < timeout-5*time.Second) {
			s.t.Errorf("want the stream cut just before the deadline, got %+v after a start at %s", stream.State(), began)
		}
		s.wantLog(leaving, "cut 1 connection still in use at the deadline, on default/web tcp/30080", "outcome=incomplete")
		return traffic.Stop()
	})
}

func TestPoweroffAndOnAgain(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		aws := s.startOnAWS(2)
		s.deploy(web)
		// No controller owns these two, so only the journal can bring the node back.
		group := aws.targetGroup(awsfake.TargetGroupOptions{Lag: lag / 2, Initial: 3 * time.Second}, webPort)
		classic := aws.AddClassic(awsfake.ClassicOptions{Listeners: []awsfake.Listener{{InstancePort: webPort}}, Draining: true})
		classic.Seed(aws.instances...)
		byLabel := s.labelBalancer(lag/2, healthChecks())
		s.installAgent("", aws.Env())

		n := s.Node(1)
		loads := []*load.Generator{
			s.startLoad(load.Options{Addr: group.Addr().String(), Rate: 50}),
			s.startLoad(load.Options{Addr: byLabel.Addr().String(), Rate: 50}),
		}
		s.powerOff(n, wholeDrain)
		if s.control {
			return total(loads...)
		}
		wantBack := func(cordoned bool) {
			n.Boot()
			s.awaitNoMarks(n)
			aws.awaitHealth(group, aws.instance(1).Target(webPort), awsfake.Healthy)
			s.eventually(time.Minute, "the node to serve again", func() error {
				through := byLabel.InUse(netip.AddrPortFrom(netip.MustParseAddr(n.IP), webPort))
				health := classic.Health(aws.instance(1))
				return unless(through > 0 && health == awsfake.InService, "%d connections by the label; the CLB says %v", through, health)
			})
			s.awaitReady("web", 2)
			if got := s.node(n).Spec.Unschedulable; got != cordoned {
				s.t.Errorf("the node is cordoned: %t, want %t", got, cordoned)
			}
		}
		wantBack(false)

		s.Kubectl("cordon", n.Name)
		s.awaitAgents(n)
		s.powerOff(n, wholeDrain)
		wantBack(true)
		aws.wantNoDenials()
		return total(loads...)
	})
}
