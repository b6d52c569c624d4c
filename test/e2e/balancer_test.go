//go:build lab

package e2e

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/nodeagent/nodeagent/test/awsfake"
	"github.com/nodeagent/nodeagent/test/controller"
	"github.com/nodeagent/nodeagent/test/haproxy"
	"github.com/nodeagent/nodeagent/test/lab"
)

// healthChecks are quick for a cloud's. A dead node still gets traffic for about six seconds.
func healthChecks() *haproxy.Options {
	return &haproxy.Options{Host: lab.HostIP, Check: haproxy.TCPCheck, CheckInterval: 2 * time.Second, Fall: 3, Rise: 2}
}

// labelBalancer is a balancer that the agent cannot speak to. Its controller follows the label late.
func (s *stage) labelBalancer(lag time.Duration, options *haproxy.Options) *haproxy.Balancer {
	balancer := haproxy.Start(s.t, *options)
	controller.FollowNodes(s.t, s.Clientset, controller.NodeOptions{
		Add:    func(n controller.Node) { balancer.Add(n.Addr(webPort)) },
		Remove: func(n controller.Node) { balancer.Remove(n.Addr(webPort)) },
		Lag:    lag,
		Resync: 5 * time.Second,
	})
	return balancer
}

// account is an AWS stand-in whose instances are the lab's nodes.
type account struct {
	*awsfake.Cloud
	stage     *stage
	instances []*awsfake.Instance
}

const zone = "us-east-1a"

func instanceID(number int) string { return fmt.Sprintf("i-%017x", number) }

// startOnAWS boots the cluster. The stand-in allows only what the shipped IAM policy does.
func (s *stage) startOnAWS(nodes int) *account {
	s.t.Helper()
	return s.startOnAWSWith(lab.Options{Nodes: nodes})
}

func (s *stage) startOnAWSWith(options lab.Options) *account {
	s.t.Helper()
	options.ProviderID = func(n int) string { return "aws:///" + zone + "/" + instanceID(n) }
	options.Labels = func(int) map[string]string { return map[string]string{"topology.kubernetes.io/zone": zone} }
	s.start(options)
	a := &account{Cloud: awsfake.Start(s.t, awsfake.Options{Host: lab.HostIP, Policy: s.readFile("../../deploy/aws/iam-policy.json")}), stage: s}
	for _, n := range s.Nodes() {
		a.adopt(n)
	}
	return a
}

func (a *account) adopt(n *lab.Node) *awsfake.Instance {
	instance := a.AddInstance(awsfake.InstanceOptions{
		ID: instanceID(n.Number), IP: netip.MustParseAddr(n.IP), Zone: zone,
		PowerOff: func() { _, _ = n.TryRun("systemctl", "poweroff") }, // the node may go off before it answers
		CutPower: n.CutPower,
	})
	a.instances = append(a.instances, instance)
	return instance
}

func (a *account) instance(number int) *awsfake.Instance { return a.instances[number-1] }

// targetGroup holds every node on each of the ports, and carries real traffic.
func (a *account) targetGroup(options awsfake.TargetGroupOptions, ports ...uint16) *awsfake.TargetGroup {
	if options.Traffic == nil {
		options.Traffic = healthChecks()
	}
	options.Port = ports[0]
	group := a.AddTargetGroup(options)
	for _, instance := range a.instances {
		for _, port := range ports {
			group.Seed(instance.Target(port))
		}
	}
	return group
}

// followLabel adds the controller that owns a group, and registers again a node that lacks the label.
func (a *account) followLabel(group *awsfake.TargetGroup, lag time.Duration) {
	target := func(n controller.Node) awsfake.Target { return awsfake.Target{ID: n.InstanceID, Port: group.Port} }
	controller.FollowNodes(a.stage.t, a.stage.Clientset, controller.NodeOptions{
		Add:    func(n controller.Node) { group.Register(target(n)) },
		Remove: func(n controller.Node) { group.Deregister(target(n)) },
		Lag:    lag,
		Resync: time.Minute,
	})
}

func (a *account) awaitHealth(group *awsfake.TargetGroup, target awsfake.Target, want awsfake.Health) {
	a.stage.t.Helper()
	a.stage.eventually(time.Minute, fmt.Sprintf("%v to be %s in %s", target, want.State, group.Name), func() error {
		got := group.Health(target)
		return unless(got == want, "it is %v", got)
	})
}

// wantNoDenials fails if the agent made a call that the IAM policy does not allow.
func (a *account) wantNoDenials() {
	a.stage.t.Helper()
	for _, call := range a.Calls() {
		if call.Denied {
			a.stage.t.Errorf("the IAM policy does not allow %s on %s", call.Action, call.Resource)
		}
	}
}
