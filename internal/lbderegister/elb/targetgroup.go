package elb

import (
	"context"
	"net/netip"
	"net/url"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

const pageSize = 400

// listTargetGroups lists every group that can hold a node or a pod.
func (a api) listTargetGroups(ctx context.Context) ([]*group, error) {
	var groups []*group
	in := &elbv2.DescribeTargetGroupsInput{PageSize: aws.Int32(pageSize)}
	for {
		out, err := call(ctx, a, "*", a.ELB.DescribeTargetGroups, in)
		if err != nil {
			return groups, err
		}
		for _, tg := range out.TargetGroups {
			if tg.TargetType == types.TargetTypeEnumLambda || tg.TargetType == types.TargetTypeEnumAlb {
				continue
			}
			g := &group{ID: aws.ToString(tg.TargetGroupArn), Kind: network, IP: tg.TargetType == types.TargetTypeEnumIp, VPC: aws.ToString(tg.VpcId)}
			if tg.Protocol == types.ProtocolEnumHttp || tg.Protocol == types.ProtocolEnumHttps {
				g.Kind = application
			} else if len(tg.LoadBalancerArns) > 0 {
				g.Balancer = tg.LoadBalancerArns[0]
			}
			groups = append(groups, g)
		}
		if in.Marker = out.NextMarker; aws.ToString(in.Marker) == "" {
			return groups, nil
		}
	}
}

func (a api) readTargetGroup(ctx context.Context, g *group) ([]lbderegister.Member, error) {
	out, err := call(ctx, a, g.ID, a.ELB.DescribeTargetHealth, &elbv2.DescribeTargetHealthInput{TargetGroupArn: &g.ID})
	if err != nil {
		return nil, err
	}
	var members []lbderegister.Member
	for _, d := range out.TargetHealthDescriptions {
		state, registered := targetState(d.TargetHealth)
		if d.Target == nil || !registered {
			continue
		}
		m := lbderegister.Member{Target: fromDescription(*d.Target), State: state}
		if zone := aws.ToString(d.Target.AvailabilityZone); zone != "all" {
			m.Zone = zone
		}
		members = append(members, m)
	}
	return members, nil
}

// targetState decides on the reason first: "unused" and "unhealthy.draining" are mostly registered.
func targetState(health *types.TargetHealth) (state lbderegister.State, registered bool) {
	switch {
	case health == nil:
		return lbderegister.Unhealthy, true
	case health.Reason == types.TargetHealthReasonEnumNotRegistered:
		return 0, false
	case health.Reason == types.TargetHealthReasonEnumDeregistrationInProgress, health.State == types.TargetHealthStateEnumDraining:
		return lbderegister.Leaving, true
	case health.Reason == types.TargetHealthReasonEnumHealthCheckDisabled, health.State == types.TargetHealthStateEnumHealthy:
		return lbderegister.Healthy, true
	case health.State == types.TargetHealthStateEnumInitial:
		return lbderegister.Starting, true
	}
	return lbderegister.Unhealthy, true
}

func fromDescription(d types.TargetDescription) lbderegister.Target {
	detail := url.Values{}
	if d.AvailabilityZone != nil {
		detail.Set("zone", *d.AvailabilityZone)
	}
	if d.QuicServerId != nil {
		detail.Set("quic", *d.QuicServerId)
	}
	target := lbderegister.Target{ID: aws.ToString(d.Id), Port: uint16(aws.ToInt32(d.Port)), Detail: detail.Encode()}
	if addr, err := netip.ParseAddr(target.ID); err == nil {
		target.Addr = addr.Unmap()
	}
	return target
}

func toDescriptions(targets []lbderegister.Target) []types.TargetDescription {
	descriptions := make([]types.TargetDescription, len(targets))
	for i, target := range targets {
		d := types.TargetDescription{Id: aws.String(target.ID)}
		if target.Port != 0 {
			d.Port = aws.Int32(int32(target.Port))
		}
		detail, _ := url.ParseQuery(target.Detail)
		if detail.Has("zone") {
			d.AvailabilityZone = aws.String(detail.Get("zone"))
		}
		if detail.Has("quic") {
			d.QuicServerId = aws.String(detail.Get("quic"))
		}
		descriptions[i] = d
	}
	return descriptions
}
