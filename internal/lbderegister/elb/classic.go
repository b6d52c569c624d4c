package elb

import (
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	clb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"

	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

// listClassic lists every CLB. The list includes their instances, which it notes for rec.
func (a api) listClassic(ctx context.Context, rec *record) ([]*group, error) {
	var groups []*group
	in := &clb.DescribeLoadBalancersInput{PageSize: aws.Int32(pageSize)}
	for {
		out, err := call(ctx, a, "*", a.CLB.DescribeLoadBalancers, in)
		if err != nil {
			return groups, err
		}
		for _, lb := range out.LoadBalancerDescriptions {
			g := &group{ID: aws.ToString(lb.LoadBalancerName), Kind: classic, VPC: aws.ToString(lb.VPCId), Ports: instancePorts(lb)}
			members := make([]lbderegister.Member, len(lb.Instances))
			for i, instance := range lb.Instances {
				members[i].ID = aws.ToString(instance.InstanceId)
			}
			rec.note(g, members)
			groups = append(groups, g)
		}
		if in.Marker = out.NextMarker; aws.ToString(in.Marker) == "" {
			return groups, nil
		}
	}
}

func instancePorts(lb types.LoadBalancerDescription) []uint16 {
	var ports []uint16
	for _, d := range lb.ListenerDescriptions {
		if d.Listener != nil {
			ports = append(ports, uint16(aws.ToInt32(d.Listener.InstancePort)))
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

// readClassic gives a member for each instance and port. It looks the ports up if g has none.
func (a api) readClassic(ctx context.Context, g *group) ([]lbderegister.Member, error) {
	ports := g.Ports
	if len(ports) == 0 {
		out, err := call(ctx, a, g.ID, a.CLB.DescribeLoadBalancers, &clb.DescribeLoadBalancersInput{LoadBalancerNames: []string{g.ID}})
		if err != nil {
			return nil, err
		}
		for _, lb := range out.LoadBalancerDescriptions {
			ports = instancePorts(lb)
		}
	}
	out, err := call(ctx, a, g.ID, a.CLB.DescribeInstanceHealth, &clb.DescribeInstanceHealthInput{LoadBalancerName: &g.ID})
	if err != nil {
		return nil, err
	}
	var members []lbderegister.Member
	for _, instance := range out.InstanceStates {
		state, registered := instanceState(instance)
		if !registered {
			continue
		}
		for _, port := range ports {
			members = append(members, lbderegister.Member{Target: lbderegister.Target{ID: aws.ToString(instance.InstanceId), Port: port}, State: state})
		}
	}
	return members, nil
}

// instanceState goes by the description, as a draining instance is still InService.
func instanceState(instance types.InstanceState) (state lbderegister.State, registered bool) {
	switch description := aws.ToString(instance.Description); {
	case strings.Contains(description, "not currently registered"):
		return 0, false
	case strings.Contains(description, "deregistration"):
		return lbderegister.Leaving, true
	case aws.ToString(instance.State) == "InService":
		return lbderegister.Healthy, true
	case strings.Contains(description, "registration"), strings.Contains(description, "HealthyThreshold"):
		return lbderegister.Starting, true
	}
	return lbderegister.Unhealthy, true
}

func toInstances(targets []lbderegister.Target) []types.Instance {
	var instances []types.Instance
	for _, target := range targets {
		if !slices.ContainsFunc(instances, func(i types.Instance) bool { return *i.InstanceId == target.ID }) {
			instances = append(instances, types.Instance{InstanceId: aws.String(target.ID)})
		}
	}
	return instances
}
