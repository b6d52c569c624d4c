package elb

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	clb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
)

const crossZoneKey = "load_balancing.cross_zone.enabled"

// attributes are the settings of a group that bear on a drain.
type attributes struct {
	ReadAt    int64 `json:"readAt"`
	CrossZone bool  `json:"crossZone,omitempty"`
	// Cuts means that the balancer closes a removed target's connections after Delay seconds.
	Cuts  bool `json:"cuts,omitempty"`
	Delay int  `json:"delay,omitempty"`
}

// zonal assumes AWS's defaults while the attributes are unknown.
func (g *group) zonal() bool {
	if g.Attributes.ReadAt == 0 {
		return g.Kind != application
	}
	return !g.Attributes.CrossZone
}

func (g *group) warnings() []string {
	var text string
	switch a := g.Attributes; {
	case !a.Cuts:
		return nil
	case g.Kind == classic && a.Delay == 0:
		text = fmt.Sprintf("classic load balancer %s has connection draining off, so it cuts a node's connections when the node leaves: "+
			`annotate its Service with service.beta.kubernetes.io/aws-load-balancer-connection-draining-enabled: "true"`, g.name())
	case g.Kind == application && a.Delay < 10:
		text = fmt.Sprintf("target group %s drops requests that are still running %d s after a target leaves: "+
			"raise deregistration_delay.timeout_seconds above the slowest request", g.name(), a.Delay)
	case g.Kind == network && a.Delay < 120:
		text = fmt.Sprintf("target group %s cuts connections %d s after a target leaves, when an NLB may still be sending new ones: "+
			"raise deregistration_delay.timeout_seconds to 120 or more, or turn off deregistration_delay.connection_termination.enabled", g.name(), a.Delay)
	default:
		return nil
	}
	return []string{text}
}

// readAttributes leaves the group unchanged if it fails.
func (a api) readAttributes(ctx context.Context, g *group) error {
	read := a.targetGroupAttributes
	if g.Kind == classic {
		read = a.classicAttributes
	}
	found, err := read(ctx, g)
	if err == nil {
		found.ReadAt = time.Now().Unix()
		g.Attributes = found
	}
	if gone(err) {
		return nil
	}
	return err
}

func (a api) classicAttributes(ctx context.Context, g *group) (attributes, error) {
	out, err := call(ctx, a, g.ID, a.CLB.DescribeLoadBalancerAttributes, &clb.DescribeLoadBalancerAttributesInput{LoadBalancerName: &g.ID})
	if err != nil || out.LoadBalancerAttributes == nil {
		return attributes{}, err
	}
	crossZone, draining := out.LoadBalancerAttributes.CrossZoneLoadBalancing, out.LoadBalancerAttributes.ConnectionDraining
	found := attributes{CrossZone: crossZone != nil && crossZone.Enabled, Cuts: true}
	if draining != nil && draining.Enabled {
		found.Delay = max(int(aws.ToInt32(draining.Timeout)), 1)
	}
	return found, nil
}

func (a api) targetGroupAttributes(ctx context.Context, g *group) (attributes, error) {
	out, err := call(ctx, a, g.ID, a.ELB.DescribeTargetGroupAttributes, &elbv2.DescribeTargetGroupAttributesInput{TargetGroupArn: &g.ID})
	if err != nil {
		return attributes{}, err
	}
	values := map[string]string{}
	for _, attribute := range out.Attributes {
		values[aws.ToString(attribute.Key)] = aws.ToString(attribute.Value)
	}
	found := attributes{Delay: 300, Cuts: g.Kind == application || values["deregistration_delay.connection_termination.enabled"] == "true"}
	if delay, err := strconv.Atoi(values["deregistration_delay.timeout_seconds"]); err == nil {
		found.Delay = delay
	}
	switch own := values[crossZoneKey]; {
	case own == "true" || own == "false":
		found.CrossZone = own == "true"
	case g.Kind == application:
		found.CrossZone = true // An ALB itself cannot turn it off.
	case g.Balancer != "":
		found.CrossZone, err = a.balancerCrossZone(ctx, g.Balancer)
	}
	return found, err
}

func (a api) balancerCrossZone(ctx context.Context, arn string) (bool, error) {
	out, err := call(ctx, a, arn, a.ELB.DescribeLoadBalancerAttributes, &elbv2.DescribeLoadBalancerAttributesInput{LoadBalancerArn: &arn})
	if err != nil {
		return false, err
	}
	for _, attribute := range out.Attributes {
		if aws.ToString(attribute.Key) == crossZoneKey {
			return aws.ToString(attribute.Value) == "true", nil
		}
	}
	return false, nil
}
