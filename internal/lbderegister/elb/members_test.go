package elb

import (
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/test/awsfake"
)

func (w *world) states(p *Provider, ref lbderegister.GroupRef) (states []lbderegister.State) {
	w.Helper()
	members, err := p.Members(w.Context(), ref)
	w.must(err)
	for _, m := range members {
		if m.OnNode {
			states = append(states, m.State)
		}
	}
	return states
}

func (w *world) expectStates(p *Provider, ref lbderegister.GroupRef, want ...lbderegister.State) {
	w.Helper()
	if got := w.states(p, ref); !reflect.DeepEqual(got, want) {
		w.Errorf("%s has the states %v, want %v", ref.Name, got, want)
	}
}

func TestLeaveAndReturnOnEveryPortOfEveryKind(t *testing.T) {
	scenario(t, func(w *world) {
		node, peer := w.addNode("a"), w.addNode("b")
		w.addGroup(groupOptions{Name: "nlb", Initial: time.Minute}, node.Target(1), node.Target(2), peer.Target(1))
		w.addGroup(groupOptions{Name: "alb", Kind: awsfake.ALB, Initial: time.Minute}, node.Target(1), node.Target(2), peer.Target(1))
		clb := w.cloud.AddClassic(awsfake.ClassicOptions{
			Name: "clb", Listeners: []awsfake.Listener{{InstancePort: 1}, {InstancePort: 2}, {Port: 3, InstancePort: 2}},
			Draining: true, BusyFor: time.Minute, Initial: time.Minute,
		})
		clb.Seed(node, peer)
		p := w.agent(node)
		for name, g := range w.expect(p.Find, "alb", "clb", "nlb") {
			if want := map[bool]time.Duration{true: 2 * time.Minute, false: time.Minute}[name == "nlb"]; g.Settle != want || g.Provider != "aws" || len(g.Warnings) > 0 {
				w.Errorf("group %+v", g)
			}
			w.must(p.Remove(w.Context(), g.GroupRef, own(g)))
			w.expectStates(p, g.GroupRef, lbderegister.Leaving, lbderegister.Leaving)
			time.Sleep(301 * time.Second)
			w.expectStates(p, g.GroupRef)
			w.must(p.Remove(w.Context(), g.GroupRef, own(g)))
			w.expectStates(w.agent(peer), g.GroupRef, map[bool][]lbderegister.State{true: {1, 1}, false: {1}}[name == "clb"]...)

			rebooted := w.agent(node)
			w.must(rebooted.Restore(w.Context(), g.GroupRef, own(g)))
			w.expectStates(rebooted, g.GroupRef, lbderegister.Starting, lbderegister.Starting)
		}
	})
}

func TestStatesFollowTheReason(t *testing.T) {
	scenario(t, func(w *world) {
		node := w.addNode("a")
		g := w.addGroup(groupOptions{}, node.Target(80))
		clb := w.cloud.AddClassic(awsfake.ClassicOptions{})
		clb.Seed(node)
		p := w.agent(node)
		for health, want := range map[awsfake.Health][]lbderegister.State{
			awsfake.Healthy: {lbderegister.Healthy}, awsfake.ChecksDisabled: {lbderegister.Healthy}, awsfake.InitialChecking: {lbderegister.Starting},
			awsfake.UnhealthyDraining: {lbderegister.Unhealthy}, awsfake.NotInUse: {lbderegister.Unhealthy}, awsfake.Unavailable: {lbderegister.Unhealthy},
			awsfake.InvalidState: {lbderegister.Unhealthy}, awsfake.Draining: {lbderegister.Leaving}, awsfake.NotRegistered: nil,
		} {
			g.SetHealth(node.Target(80), health)
			w.expectStates(p, lbderegister.GroupRef{ID: g.ARN, Name: health.Reason}, want...)
		}
		for health, want := range map[awsfake.InstanceHealth][]lbderegister.State{
			awsfake.ClassicUnhealthy: {lbderegister.Unhealthy}, awsfake.ClassicUnknown: {lbderegister.Unhealthy},
			awsfake.ClassicRegistering: {lbderegister.Starting}, awsfake.ClassicDraining: {lbderegister.Leaving}, awsfake.ClassicNotRegistered: nil,
		} {
			clb.SetHealth(node, health)
			w.expectStates(p, lbderegister.GroupRef{ID: clb.Name, Name: health.Description}, want...)
		}
	})
}

func TestAGroupThatVanishesIsNoError(t *testing.T) {
	scenario(t, func(w *world) {
		node := w.addNode("a")
		g, clb := w.addGroup(groupOptions{Name: "nlb"}, node.Target(80)), w.cloud.AddClassic(awsfake.ClassicOptions{Name: "clb"})
		clb.Seed(node)
		p := w.learned(node, time.Minute)
		groups := w.expect(p.Find, "clb", "nlb")
		g.Delete()
		clb.Delete()
		for _, g := range groups {
			w.expectStates(p, g.GroupRef)
			w.must(p.Remove(w.Context(), g.GroupRef, own(g)))
			w.must(p.Restore(w.Context(), g.GroupRef, own(g)))
		}
		w.expect(p.Find)
	})
}

func TestOneInvalidTargetDoesNotKeepTheOthersIn(t *testing.T) {
	scenario(t, func(w *world) {
		node := w.addNode("a")
		g := w.addGroup(groupOptions{}, node.Target(1))
		w.cloud.Inject(awsfake.Fault{Action: "*:DeregisterTargets", Code: "InvalidTarget", Times: 1})
		w.must(w.agent(node).Remove(w.Context(), lbderegister.GroupRef{ID: g.ARN}, []lbderegister.Target{{ID: node.ID, Port: 2}, {ID: node.ID, Port: 1}}))
		if calls := w.cloud.Calls("*:DeregisterTargets"); len(g.Targets()) > 0 || calls[1].Params.Has("Targets.member.2.Id") {
			w.Errorf("left %v after %v", g.Targets(), calls)
		}
	})
}

func TestIPTargets(t *testing.T) {
	scenario(t, func(w *world) {
		w.subject = lbderegister.Subject{NodeAddrs: []netip.Addr{netip.MustParseAddr("10.0.0.1")}, PodAddrs: []netip.Addr{netip.MustParseAddr("10.1.0.1")}}
		w.addGroup(groupOptions{Name: "host", TargetType: "ip"}, awsfake.Target{ID: "10.0.0.1"})
		w.addGroup(groupOptions{Name: "pod", TargetType: "ip"}, awsfake.Target{ID: "10.1.0.1", Port: 8080}, awsfake.Target{ID: "10.1.0.2", Zone: "us-east-1c"})
		w.addGroup(groupOptions{Name: "other-pod", TargetType: "ip"}, awsfake.Target{ID: "10.1.0.2"})
		w.addGroup(groupOptions{Name: "other-vpc", TargetType: "ip", VPC: "vpc-other"}, awsfake.Target{ID: "10.1.0.1"})
		p := w.learned(w.addNode("a"), time.Minute)
		groups := w.expect(p.Find, "host", "pod")
		w.expect(p.FindNew)
		pods := groups["pod"].Members
		if len(own(groups["host"])) != 1 || pods[0].OnNode || pods[0].Addr != w.subject.PodAddrs[0] || pods[0].Port != 8080 || pods[1].Zone != "us-east-1c" {
			w.Errorf("groups %+v", groups)
		}
		w.expectStates(p, groups["host"].GroupRef, lbderegister.Healthy)
	})
}

func TestTargetsGoBackUnchanged(t *testing.T) {
	for _, want := range []types.TargetDescription{
		{Id: new("i-1"), Port: new(int32(65535))},
		{Id: new("2001:DB8::1"), Port: new(int32(443)), AvailabilityZone: new("all"), QuicServerId: new("0x&zone=1")},
	} {
		if got := toDescriptions([]lbderegister.Target{fromDescription(want)})[0]; !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestZonalAndWarningsComeFromCachedAttributes(t *testing.T) {
	scenario(t, func(w *world) {
		node, peer := w.addNode("a"), w.addNode("b")
		crossZone := w.cloud.AddLoadBalancer(awsfake.LoadBalancerOptions{CrossZone: true})
		for _, o := range []groupOptions{
			{Name: "alb", Kind: awsfake.ALB},
			{Name: "alb-warns", Kind: awsfake.ALB, Attributes: tags{awsfake.DeregistrationDelay: "2"}},
			{Name: "alb-zonal", Kind: awsfake.ALB, Attributes: tags{awsfake.CrossZone: "false"}},
			{Name: "nlb", LoadBalancer: crossZone, Attributes: tags{awsfake.DeregistrationDelay: "2"}},
			{Name: "nlb-zonal-warns", Attributes: tags{awsfake.DeregistrationDelay: "30", awsfake.ResetAfterDelay: "true"}},
		} {
			w.addGroup(o, node.Target(80), peer.Target(80))
		}
		w.cloud.AddClassic(awsfake.ClassicOptions{Name: "clb", CrossZone: true, Draining: true}).Seed(node, peer)
		w.cloud.AddClassic(awsfake.ClassicOptions{Name: "clb-zonal-warns"}).Seed(node, peer)
		p := w.learned(node, time.Hour)
		const annotation = "aws-load-balancer-connection-draining-enabled"
		if got := p.Warnings(); len(got) != 3 || strings.Count(w.logged(), annotation) != 1 || p.lastProblem() != nil {
			w.Errorf("warnings %q, problem %v, log:\n%s", got, p.lastProblem(), w.logged())
		}
		lists := w.requests["nodes"]
		for name, g := range w.expect(p.Find, "alb", "alb-warns", "alb-zonal", "clb", "clb-zonal-warns", "nlb", "nlb-zonal-warns") {
			if g.Zonal != strings.Contains(name, "zonal") || (len(g.Warnings) == 1) != strings.Contains(name, "warns") || g.Members[1].Zone != peer.Zone {
				w.Errorf("group %+v", g)
			}
		}
		if w.elbCalls() != 7 || w.requests["nodes"] != lists {
			w.Errorf("7 groups took %d calls and %d lists of nodes", w.elbCalls(), w.requests["nodes"]-lists)
		}
	})
}

func TestZonesOfNewNodesAreListedOnce(t *testing.T) {
	scenario(t, func(w *world) {
		node := w.addNode("a")
		g := w.addGroup(groupOptions{Name: "nlb"}, node.Target(80))
		p := w.learned(node, time.Minute)
		ref := w.expect(p.Find, "nlb")["nlb"].GroupRef
		g.Seed(w.addNode("c").Target(80), w.cloud.AddInstance(awsfake.InstanceOptions{}).Target(80))
		lists := w.requests["nodes"]
		for range 5 {
			if members, err := p.Members(w.Context(), ref); err != nil || members[1].Zone != "us-east-1c" || members[2].Zone != "" {
				w.Fatalf("%+v, %v", members, err)
			}
		}
		if n := w.requests["nodes"] - lists; n != 1 {
			w.Errorf("the nodes were listed %d times", n)
		}
	})
}
