package awsclient

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
)

// Membership is the instance's place in its Auto Scaling group. It is zero when it has none.
type Membership struct {
	Group string
	// State is the present lifecycle state, where the metadata shows the one that is aimed for.
	State string
}

// Membership asks Auto Scaling about this instance.
func (c *Client) Membership(ctx context.Context) (Membership, error) {
	out, err := Call(ctx, c, c.ID, c.ASG.DescribeAutoScalingInstances,
		&autoscaling.DescribeAutoScalingInstancesInput{InstanceIds: []string{c.ID}})
	if err != nil || len(out.AutoScalingInstances) == 0 {
		return Membership{}, err
	}
	found := out.AutoScalingInstances[0]
	return Membership{Group: aws.ToString(found.AutoScalingGroupName), State: aws.ToString(found.LifecycleState)}, nil
}

// AutoScalingGroup describes a group. It is zero when there is no such group.
func (c *Client) AutoScalingGroup(ctx context.Context, name string) (types.AutoScalingGroup, error) {
	out, err := Call(ctx, c, name, c.ASG.DescribeAutoScalingGroups,
		&autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{name}, IncludeInstances: aws.Bool(false)})
	if err != nil || len(out.AutoScalingGroups) == 0 {
		return types.AutoScalingGroup{}, err
	}
	return out.AutoScalingGroups[0], nil
}
