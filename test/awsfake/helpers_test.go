package awsfake_test

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/aws/smithy-go"

	"github.com/nodeagent/nodeagent/test/awsfake"
)

// world is a cloud with one instance, and that instance's SDK clients, which never retry.
type world struct {
	*testing.T
	cloud   *awsfake.Cloud
	node    *awsfake.Instance
	v2      *elbv2.Client
	v1      *elb.Client
	scaling *autoscaling.Client
	power   chan string
}

func newWorld(t *testing.T, cloud *awsfake.Cloud, o awsfake.InstanceOptions) *world {
	w := &world{T: t, cloud: cloud, power: make(chan string, 10)}
	o.PowerOff, o.CutPower = func() { w.power <- "off" }, func() { w.power <- "cut" }
	w.node = cloud.AddInstance(o)
	config := w.node.Config()
	config.Retryer = func() aws.Retryer { return aws.NopRetryer{} }
	w.v2, w.v1, w.scaling = elbv2.NewFromConfig(config), elb.NewFromConfig(config), autoscaling.NewFromConfig(config)
	return w
}

func onFakeClock(t *testing.T, o awsfake.Options, test func(*world)) {
	synctest.Test(t, func(t *testing.T) { test(newWorld(t, awsfake.New(t, o), awsfake.InstanceOptions{})) })
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// is compares printed forms.
func (w *world) is(got, want any) {
	w.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		w.Fatalf("got %v, want %v", got, want)
	}
}

func (w *world) powerEvents() (events []string) {
	synctest.Wait()
	for len(w.power) > 0 {
		events = append(events, <-w.power)
	}
	return events
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// code is a call's AWS error code, or "ok".
func code[T any](_ T, err error) string {
	if apiErr, ok := errors.AsType[smithy.APIError](err); ok {
		return apiErr.ErrorCode()
	}
	if err != nil {
		return err.Error()
	}
	return "ok"
}

func (w *world) target(port int32) []types.TargetDescription {
	return []types.TargetDescription{{Id: &w.node.ID, Port: &port}}
}

func (w *world) deregister(g *awsfake.TargetGroup, port int32) string {
	return code(w.v2.DeregisterTargets(w.Context(), &elbv2.DeregisterTargetsInput{TargetGroupArn: &g.ARN, Targets: w.target(port)}))
}

func (w *world) register(g *awsfake.TargetGroup, port int32) string {
	return code(w.v2.RegisterTargets(w.Context(), &elbv2.RegisterTargetsInput{TargetGroupArn: &g.ARN, Targets: w.target(port)}))
}

func (w *world) health(g *awsfake.TargetGroup, only ...types.TargetDescription) map[int32]awsfake.Health {
	byPort := map[int32]awsfake.Health{}
	for _, d := range must(w.v2.DescribeTargetHealth(w.Context(), &elbv2.DescribeTargetHealthInput{TargetGroupArn: &g.ARN, Targets: only})).TargetHealthDescriptions {
		byPort[*d.Target.Port] = awsfake.Health{State: string(d.TargetHealth.State), Reason: string(d.TargetHealth.Reason)}
	}
	return byPort
}

func (w *world) listGroups() string { return code(w.v2.DescribeTargetGroups(w.Context(), nil)) }
