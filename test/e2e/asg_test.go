//go:build lab

package e2e

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/test/awsfake"
	"github.com/nodeagent/nodeagent/test/controller"
	"github.com/nodeagent/nodeagent/test/haproxy"
	"github.com/nodeagent/nodeagent/test/load"
)

// ourHook times out sooner than any drain here ends, so each depends on the agent's heartbeats.
var ourHook = awsfake.Hook{HeartbeatTimeout: 6 * time.Second, GlobalTimeout: 10 * time.Minute, DefaultResult: "CONTINUE"}

func (a *account) autoScalingGroup(options awsfake.ASGOptions) *awsfake.ASG {
	if options.Hooks == nil {
		options.Hooks = []awsfake.Hook{ourHook}
	}
	group := a.AddASG(options)
	group.Add(a.instances...)
	return group
}

// terminate returns once the stand-in has powered the node off, which it does when the hooks end.
func (a *account) terminate(group *awsfake.ASG, number int) {
	s := a.stage
	s.t.Helper()
	began := time.Now()
	group.Terminate(a.instance(number))
	s.t.Logf("n%d was off after %s", number, s.Node(number).WaitOff(wholeDrain).Sub(began).Round(100*time.Millisecond))
	time.Sleep(aftermath)
	a.wantHookCompleted(number)
}

func (a *account) wantHookCompleted(number int) {
	s := a.stage
	s.t.Helper()
	if s.control {
		return
	}
	results := a.instance(number).HookResults()
	if len(results) == 0 || results[0].Hook != "nodeagent" || results[0].Result != "CONTINUE" || results[0].TimedOut {
		s.t.Errorf("want the agent's hook completed first, with CONTINUE, got %+v", results)
	}
	s.wantLog(s.Node(number), drainedCleanly, "releasing at once")
	if drains := strings.Count(s.agentLog(s.Node(number)), "draining the node"); drains != 1 {
		s.t.Errorf("want one drain, got %d", drains)
	}
	a.wantNoDenials()
}

// webOnAWS is the usual app behind an NLB, with the agent installed.
func (s *stage) webOnAWS(settings string) (*account, *awsfake.TargetGroup) {
	aws := s.startOnAWS(2)
	s.deploy(web)
	group := aws.targetGroup(awsfake.TargetGroupOptions{Lag: lag}, webPort)
	s.installAgent(settings, aws.Env())
	return aws, group
}

func TestASGDrainOutlastsTheHeartbeatTimeout(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		aws, group := s.webOnAWS("")
		asg := aws.autoScalingGroup(awsfake.ASGOptions{})
		traffic := s.startLoad(load.Options{Addr: group.Addr().String()})
		aws.terminate(asg, 1)
		if results := aws.instance(1).HookResults(); !s.control && (len(results) == 0 || results[0].Heartbeats < 2) {
			s.t.Errorf("want heartbeats, got %+v", results)
		}
		return traffic.Stop()
	})
}

func TestASGLeavesAnotherHookAlone(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		const theirs = "Terminate-LC-Hook"
		aws, group := s.webOnAWS("")
		asg := aws.autoScalingGroup(awsfake.ASGOptions{Hooks: []awsfake.Hook{{Name: theirs}, ourHook}})
		traffic := s.startLoad(load.Options{Addr: group.Addr().String()})

		leaving := aws.instance(1)
		asg.Terminate(leaving)
		s.eventually(wholeDrain, "the agent's hook to end", func() error { return unless(len(leaving.HookResults()) > 0, "it is live") })
		time.Sleep(3 * time.Second)
		if s.Node(1).IsOff() || !leaving.CompleteHook(theirs, "CONTINUE") {
			s.t.Fatal("the other hook did not hold the instance")
		}
		s.Node(1).WaitOff(wholeDrain)
		time.Sleep(aftermath)
		for _, call := range aws.Calls("autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat") {
			if name := call.Params.Get("LifecycleHookName"); name != "nodeagent" {
				s.t.Errorf("the agent called %s on the hook %s", call.Action, name)
			}
		}
		aws.wantHookCompleted(1)
		return traffic.Stop()
	})
}

// The group first drains its own balancer, and the agent is done before the hook can be completed.
func TestASGHookBecomesActiveLate(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		const delay = 22 * time.Second
		aws := s.startOnAWS(2)
		s.deploy(web)
		group := aws.targetGroup(awsfake.TargetGroupOptions{Lag: lag, Delay: delay}, webPort)
		asg := aws.autoScalingGroup(awsfake.ASGOptions{TargetGroups: []*awsfake.TargetGroup{group}})
		s.installAgent("", aws.Env())
		traffic := s.startLoad(load.Options{Addr: group.Addr().String()})

		began := time.Now()
		aws.terminate(asg, 1)
		if results := aws.instance(1).HookResults(); len(results) == 0 || results[0].Time.Sub(began) < delay {
			s.t.Errorf("the hook was not late: %+v", results)
		}
		return traffic.Stop()
	})
}

// ipGroup sends straight to the pods of a Service, and has a controller that follows them late.
func (a *account) ipGroup(service string, options awsfake.TargetGroupOptions) *awsfake.TargetGroup {
	options.TargetType, options.Port, options.Traffic = "ip", backendPort, healthChecks()
	group := a.AddTargetGroup(options)
	target := func(addr netip.AddrPort) awsfake.Target {
		return awsfake.Target{ID: addr.Addr().String(), Port: addr.Port()}
	}
	for _, pod := range a.stage.pods("app=" + service) {
		group.Seed(awsfake.Target{ID: pod.Status.PodIP, Port: backendPort})
	}
	controller.FollowEndpoints(a.stage.t, a.stage.Clientset, controller.EndpointOptions{
		Service: service,
		Add:     func(addr netip.AddrPort) { group.Register(target(addr)) },
		Remove:  func(addr netip.AddrPort) { group.Deregister(target(addr)) },
		Lag:     2 * time.Second,
	})
	return group
}

// The replacement is Ready long before the group uses it.
func TestASGWithIPTargets(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		aws := s.startOnAWS(2)
		s.deploy(app{on: []int{1}})
		s.deployStatefulSet("db", []int{2, 1}, func(*appsv1.StatefulSet) {})
		s.deployDaemonSet("edge")
		var groups []*awsfake.TargetGroup
		for _, service := range []string{"web", "db", "edge"} {
			groups = append(groups, aws.ipGroup(service, awsfake.TargetGroupOptions{Name: service, Lag: lag, Initial: 12 * time.Second}))
		}
		asg := aws.autoScalingGroup(awsfake.ASGOptions{})
		s.installAgent("", aws.Env())

		var loads []*load.Generator
		for _, group := range groups {
			loads = append(loads, s.startLoad(load.Options{Addr: group.Addr().String(), Rate: 40}))
		}
		aws.terminate(asg, 1)
		s.wantLog(s.Node(1), "its replacement to be healthy in")
		return total(loads...)
	})
}

// The NLB checks kube-proxy's health port for the Service, and resets the flows of a node that fails it.
func TestASGWithOneIngressReplicaUnderPolicyLocal(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		const checkPort = 30999
		aws := s.startOnAWS(2)
		s.deploy(app{on: []int{1}, nodePorts: []int32{webPort}, local: true, editService: func(service *corev1.Service) {
			service.Spec.Type, service.Spec.HealthCheckNodePort = corev1.ServiceTypeLoadBalancer, checkPort
		}})
		checks := healthChecks()
		checks.Check, checks.CheckPort, checks.Fall, checks.Rise = haproxy.Check("/healthz"), checkPort, 2, 4
		group := aws.targetGroup(awsfake.TargetGroupOptions{Lag: lag, Traffic: checks}, webPort)
		aws.followLabel(group, time.Second)
		asg := aws.autoScalingGroup(awsfake.ASGOptions{})
		s.installAgent("", aws.Env())
		aws.awaitHealth(group, aws.instance(1).Target(webPort), awsfake.Healthy)
		s.eventually(time.Minute, "the node with no pod to fail its check", func() error {
			health := group.Health(aws.instance(2).Target(webPort))
			return unless(health.State == "unhealthy", "it is %v", health)
		})

		traffic := s.startLoad(load.Options{Addr: group.Addr().String()})
		aws.terminate(asg, 1)
		s.wantLog(s.Node(1), "waiting for another healthy target of")
		return traffic.Stop()
	})
}

// The group's only instance is terminated before its successor has booted.
func TestASGWaitsForAPeerWhenLastTarget(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		aws := s.startOnAWS(1)
		s.deploy(app{on: []int{1}, nodePorts: []int32{webPort}})
		group := aws.targetGroup(awsfake.TargetGroupOptions{Lag: lag / 2, Initial: 5 * time.Second}, webPort)
		aws.followLabel(group, time.Second)
		asg := aws.autoScalingGroup(awsfake.ASGOptions{})
		s.installAgent("", aws.Env())
		traffic := s.startLoad(load.Options{Addr: group.Addr().String()})

		asg.Terminate(aws.instance(1))
		time.Sleep(8 * time.Second)
		asg.Add(aws.adopt(s.AddNode()))
		group.Register(aws.instance(2).Target(webPort))
		s.Node(1).WaitOff(wholeDrain)
		time.Sleep(aftermath)
		s.wantLog(s.Node(1), "waiting for another healthy target of")
		aws.wantHookCompleted(1)
		return traffic.Stop()
	})
}

func TestASGReplacesEveryNodeInTurn(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		aws := s.startOnAWS(2)
		s.deploy(web)
		s.budget("web", "web", "maxUnavailable: 1")
		group := aws.targetGroup(awsfake.TargetGroupOptions{Lag: lag / 2, Initial: 3 * time.Second}, webPort)
		asg := aws.autoScalingGroup(awsfake.ASGOptions{})
		s.installAgent("", aws.Env())
		traffic := s.startLoad(load.Options{Addr: group.Addr().String()})

		for old := 1; old <= 2 && traffic.Counts().Failed == 0; old++ {
			fresh := s.AddNode()
			instance := aws.adopt(fresh)
			asg.Add(instance)
			s.awaitServing(fresh.IP + ":30080")
			group.Register(instance.Target(webPort))
			aws.terminate(asg, old)
			s.Kubectl("delete", "node", s.Node(old).Name)
		}
		if onOld := slices.ContainsFunc(s.pods("app=web"), func(pod corev1.Pod) bool { return pod.Spec.NodeName <= "n2" }); onOld && !s.control {
			s.t.Error("a pod is still on an old node")
		}
		return traffic.Stop()
	})
}

// kOps detaches an instance while it serves, and terminates it later with no hook.
func TestASGDetachedThenTerminated(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		aws, group := s.webOnAWS("")
		asg := aws.autoScalingGroup(awsfake.ASGOptions{})
		traffic := s.startLoad(load.Options{Addr: group.Addr().String()})

		asg.Detach(aws.instance(1))
		time.Sleep(4 * time.Second)
		if s.node(s.Node(1)).Spec.Unschedulable {
			s.t.Error("detaching alone started a drain")
		}
		aws.instance(1).Shutdown()
		s.Node(1).WaitOff(wholeDrain)
		time.Sleep(aftermath)
		s.wantLog(s.Node(1), "trigger=shutdown", "within=2m50s", drainedCleanly)
		return traffic.Stop()
	})
}
