package awsfake_test

import (
	"slices"
	"testing"
	"time"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/nodeagent/nodeagent/test/awsfake"
)

type byPort = map[int32]awsfake.Health

func TestDrainingIsATimerForOnePort(t *testing.T) {
	onFakeClock(t, awsfake.Options{}, func(w *world) {
		g := w.cloud.AddTargetGroup(awsfake.TargetGroupOptions{Lag: 10 * time.Second})
		g.Seed(w.node.Target(81), w.node.Target(82))
		w.is(w.deregister(g, 80), "ok")
		w.is(w.health(g), byPort{81: awsfake.Healthy, 82: awsfake.Healthy})
		w.is(w.deregister(g, 81), "ok")
		pass(299 * time.Second)
		w.is(w.deregister(g, 81), "ok")
		w.is(w.health(g), byPort{81: awsfake.Draining, 82: awsfake.Healthy})
		pass(time.Second)
		w.is(w.health(g), byPort{82: awsfake.Healthy})
		w.is(w.health(g, w.target(81)...), byPort{81: awsfake.NotRegistered})
	})
}

func TestRegistrationIsSlowAndEndsDraining(t *testing.T) {
	onFakeClock(t, awsfake.Options{}, func(w *world) {
		g := w.cloud.AddTargetGroup(awsfake.TargetGroupOptions{Initial: time.Minute})
		g.Seed(w.node.Target(80))
		w.deregister(g, 80)
		w.is(w.register(g, 80), "ok")
		for _, want := range []awsfake.Health{awsfake.Registering, awsfake.InitialChecking, awsfake.Healthy} {
			w.is(w.health(g)[80], want)
			pass(40 * time.Second)
		}
		pass(10 * time.Minute)
		g.SetHealth(w.node.Target(80), awsfake.ChecksDisabled)
		w.is(w.health(g)[80], awsfake.ChecksDisabled)
		g.SetHealth(w.node.Target(80), awsfake.Health{})
		w.node.Shutdown()
		w.is(w.health(g)[80], awsfake.InvalidState)
		w.is(w.register(g, 81), "InvalidTarget")
	})
}

func TestZonesAndIPTargets(t *testing.T) {
	onFakeClock(t, awsfake.Options{}, func(w *world) {
		lb := w.cloud.AddLoadBalancer(awsfake.LoadBalancerOptions{Zones: []string{"us-east-1b"}})
		g := w.cloud.AddTargetGroup(awsfake.TargetGroupOptions{LoadBalancer: lb, TargetType: "ip", CheckPort: 10256})
		g.Seed(awsfake.Target{ID: "192.0.2.1", Port: 1}, awsfake.Target{ID: "192.0.2.2", Port: 2, Zone: "us-east-1b"})
		w.is(w.health(g), byPort{1: awsfake.NotInUse, 2: awsfake.Healthy})
		w.is(w.deregister(g, 1), "ValidationError")
		group := must(w.v2.DescribeTargetGroups(w.Context(), &elbv2.DescribeTargetGroupsInput{LoadBalancerArn: &lb.ARN})).TargetGroups[0]
		w.is([]any{group.TargetType, *group.HealthCheckPort, *group.VpcId}, []any{"ip", 10256, awsfake.DefaultVPC})
		balancer := must(w.v2.DescribeLoadBalancers(w.Context(), &elbv2.DescribeLoadBalancersInput{LoadBalancerArns: group.LoadBalancerArns})).LoadBalancers[0]
		w.is([]any{balancer.Type, *balancer.AvailabilityZones[0].ZoneName}, "[network us-east-1b]")
		attributes := must(w.v2.DescribeLoadBalancerAttributes(w.Context(), &elbv2.DescribeLoadBalancerAttributesInput{LoadBalancerArn: &lb.ARN})).Attributes
		w.is(slices.ContainsFunc(attributes, func(a types.LoadBalancerAttribute) bool { return *a.Key == awsfake.CrossZone && *a.Value == "false" }), true)
	})
}

func TestALargeAccountIsPagedWhileGroupsVanish(t *testing.T) {
	onFakeClock(t, awsfake.Options{}, func(w *world) {
		var groups []*awsfake.TargetGroup
		for range 1000 {
			g := w.cloud.AddTargetGroup(awsfake.TargetGroupOptions{Tags: map[string]string{"a<b": "c&d"}})
			g.Seed(w.cloud.AddInstance(awsfake.InstanceOptions{}).Target(80))
			groups = append(groups, g)
		}
		var arns []string
		for pages := elbv2.NewDescribeTargetGroupsPaginator(w.v2, nil); pages.HasMorePages(); groups[0].Delete() {
			for _, g := range must(pages.NextPage(w.Context())).TargetGroups {
				arns = append(arns, *g.TargetGroupArn)
			}
		}
		w.is(len(arns), 1000)
		w.is(len(w.cloud.Calls("*:DescribeTargetGroups")), 3)
		tags := func(arns []string) (*elbv2.DescribeTagsOutput, error) {
			return w.v2.DescribeTags(w.Context(), &elbv2.DescribeTagsInput{ResourceArns: arns})
		}
		tag := must(tags(arns[1:21])).TagDescriptions[19].Tags[0]
		w.is(*tag.Key+*tag.Value, "a<bc&d")
		w.is(code(tags(arns[1:22])), "ValidationError")
		w.is(code(tags(arns[:20])), "TargetGroupNotFound")
		w.is(w.deregister(groups[0], 80), "TargetGroupNotFound")
	})
}

func (w *world) leaveClassic(b *awsfake.Classic, id string) string {
	return code(w.v1.DeregisterInstancesFromLoadBalancer(w.Context(),
		&elb.DeregisterInstancesFromLoadBalancerInput{LoadBalancerName: &b.Name, Instances: []elbtypes.Instance{{InstanceId: &id}}}))
}

func (w *world) classicHealth(b *awsfake.Classic) awsfake.InstanceHealth {
	s := must(w.v1.DescribeInstanceHealth(w.Context(),
		&elb.DescribeInstanceHealthInput{LoadBalancerName: &b.Name, Instances: []elbtypes.Instance{{InstanceId: &w.node.ID}}})).InstanceStates[0]
	return awsfake.InstanceHealth{State: *s.State, ReasonCode: *s.ReasonCode, Description: *s.Description}
}

func TestClassicIsInServiceWhileDraining(t *testing.T) {
	onFakeClock(t, awsfake.Options{}, func(w *world) {
		b := w.cloud.AddClassic(awsfake.ClassicOptions{Draining: true, BusyFor: time.Hour, Listeners: []awsfake.Listener{{InstancePort: 81}, {InstancePort: 82}}})
		b.Seed(w.node)
		d := must(w.v1.DescribeLoadBalancers(w.Context(), nil)).LoadBalancerDescriptions[0]
		w.is([]any{*d.Instances[0].InstanceId, *d.ListenerDescriptions[1].Listener.InstancePort, *d.HealthCheck.Target}, []any{w.node.ID, 82, "TCP:81"})
		draining := must(w.v1.DescribeLoadBalancerAttributes(w.Context(), &elb.DescribeLoadBalancerAttributesInput{LoadBalancerName: &b.Name})).LoadBalancerAttributes.ConnectionDraining
		w.is([]any{draining.Enabled, *draining.Timeout}, "[true 300]")
		w.is(w.leaveClassic(b, "i-unknown"), "InvalidInstance")
		w.is(w.leaveClassic(b, w.node.ID), "ok")
		pass(299 * time.Second)
		w.is(w.classicHealth(b), awsfake.ClassicDraining)
		pass(time.Second)
		w.is(w.classicHealth(b), awsfake.ClassicNotRegistered)
		b.Delete()
		w.is(w.leaveClassic(b, w.node.ID), "LoadBalancerNotFound")
	})
}
