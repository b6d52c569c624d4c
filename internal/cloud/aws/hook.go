package aws

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/nodeagent/nodeagent/internal/cloud/aws/awsclient"
)

// shortestTimeout is the least heartbeat timeout that Auto Scaling accepts.
const shortestTimeout = 30 * time.Second

// hook is the agent's own termination hook. No call here names any other.
type hook struct {
	client      *awsclient.Client
	group, name string
	// timeout is how long a heartbeat lasts, and longest the cap on all of them. Zero is unknown.
	timeout, longest time.Duration
}

func (h *hook) describe(ctx context.Context) (exists bool, err error) {
	out, err := awsclient.Call(ctx, h.client, h.group, h.client.ASG.DescribeLifecycleHooks,
		&autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: &h.group})
	if err != nil {
		return false, err
	}
	for _, found := range out.LifecycleHooks {
		if aws.ToString(found.LifecycleHookName) == h.name && aws.ToString(found.LifecycleTransition) == "autoscaling:EC2_INSTANCE_TERMINATING" {
			h.timeout = cmp.Or(time.Duration(aws.ToInt32(found.HeartbeatTimeout))*time.Second, time.Hour)
			h.longest = cmp.Or(time.Duration(aws.ToInt32(found.GlobalTimeout))*time.Second, min(100*h.timeout, 48*time.Hour))
			return true, nil
		}
	}
	return false, nil
}

// heartbeatEvery leaves room for two heartbeats to be lost.
func (h *hook) heartbeatEvery() time.Duration { return cmp.Or(h.timeout, shortestTimeout) / 3 }

func (h *hook) heartbeat(ctx context.Context) error {
	_, err := awsclient.Call(ctx, h.client, h.group, h.client.ASG.RecordLifecycleActionHeartbeat,
		&autoscaling.RecordLifecycleActionHeartbeatInput{AutoScalingGroupName: &h.group, LifecycleHookName: &h.name, InstanceId: &h.client.ID})
	return err
}

// complete always continues: ABANDON would skip other people's hooks.
func (h *hook) complete(ctx context.Context) error {
	_, err := awsclient.Call(ctx, h.client, h.group, h.client.ASG.CompleteLifecycleAction,
		&autoscaling.CompleteLifecycleActionInput{
			AutoScalingGroupName: &h.group, LifecycleHookName: &h.name, InstanceId: &h.client.ID,
			LifecycleActionResult: aws.String("CONTINUE"),
		})
	return err
}

func notActive(err error) bool {
	return awsclient.Code(err) == "ValidationError" && strings.Contains(err.Error(), "No active Lifecycle Action")
}

func waiting(state string) bool { return strings.HasSuffix(state, ":Wait") }

func pastHooks(state string) bool {
	switch state {
	case "", "Terminated", "Terminating:Retained", "Warmed:Terminating:Retained", "Warmed:Pending:Retained",
		"Warmed:Terminated", "Warmed:Stopped", "Warmed:Running", "Warmed:Hibernated":
		return true
	}
	return strings.HasSuffix(state, ":Proceed")
}
