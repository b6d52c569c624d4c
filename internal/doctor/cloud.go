package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/cloud/aws"
	"github.com/nodeagent/nodeagent/internal/cloud/aws/awsclient"
	"github.com/nodeagent/nodeagent/internal/cloud/gcp/gcpclient"
	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/lbderegister/elb"
)

// NoCloud is for a node whose cloud's client could not be made.
func NoCloud(err error) []api.Check {
	return iam.fail(fmt.Sprint("the agent runs without the cloud's notices and balancers: ", err), "correct the agent's environment, and restart it")
}

// GCP is a node on Compute Engine. What it may read of its endpoint groups shows among the balancers.
type GCP struct{ Client *gcpclient.Client }

// Metadata reads a key that a notice would come by.
func (g GCP) Metadata(ctx context.Context) []api.Check {
	_, err := g.Client.Metadata(ctx, "preempted", "")
	return judgeMetadata(err, "see that no firewall or proxy keeps the node's own network from the metadata server")
}

func judgeMetadata(err error, fix string) []api.Check {
	if err != nil {
		return metadata.fail(fmt.Sprint("the cloud's notices cannot be seen: ", err), fix)
	}
	return metadata.pass("the metadata service answers, so the cloud's notices are seen")
}

// AWS is a node on EC2.
type AWS struct {
	Client      *awsclient.Client
	Settings    config.AWS
	ObserveOnly bool
	// Balancers is nil when the settings leave them alone.
	Balancers *elb.Provider
}

// Metadata reads a path that a notice would come by.
func (a AWS) Metadata(ctx context.Context) []api.Check {
	_, err := a.Client.Metadata(ctx, "spot/instance-action")
	if errors.Is(err, awsclient.ErrNoMetadata) {
		err = nil
	}
	return judgeMetadata(err, "run `aws ec2 modify-instance-metadata-options --instance-id "+a.Client.ID+" --http-endpoint enabled`, "+
		"and see that no firewall keeps the node's own network from it")
}

// IAM makes each read once. AWS has no way to try the writes without making them.
func (a AWS) IAM(ctx context.Context) []api.Check {
	if a.Balancers == nil && !a.Settings.AutoScaling {
		return iam.skip("the settings call for no AWS API")
	}
	if err := a.Client.Authenticate(ctx); err != nil {
		return iam.fail(err.Error(), "give the agent a role by Pod Identity, IRSA or the instance profile, and restart its pod")
	}
	var denied, others []string
	for _, err := range a.probe(ctx) {
		var call *awsclient.Error
		if errors.As(err, &call) && awsclient.Denied(err) {
			denied = append(denied, call.Action)
		} else if err != nil {
			others = append(others, err.Error())
		}
	}
	slices.Sort(denied)
	switch {
	case len(denied) > 0:
		return iam.fail("the agent's role is denied "+strings.Join(slices.Compact(denied), ", "), "attach deploy/aws/iam-policy.json to that role")
	case len(others) > 0:
		return iam.fail(others[0], "see that the node can reach AWS's API, by a NAT gateway or VPC endpoints, and that the account is not being throttled")
	}
	var writes []string
	if a.Balancers != nil {
		writes = append(writes, "removing and registering targets")
	}
	if a.Settings.AutoScaling {
		writes = append(writes, "renewing and completing the hook")
	}
	return iam.pass("the reads are allowed; not checked, as only a real write would show it: " + strings.Join(writes, ", and "))
}

func (a AWS) probe(ctx context.Context) []error {
	member, err := a.Client.Membership(ctx)
	errs := []error{err}
	if member.Group != "" && a.Settings.AutoScaling {
		_, _, err := aws.DescribeHook(ctx, a.Client, member.Group, a.Settings.LifecycleHook)
		errs = append(errs, err)
	}
	if a.Balancers == nil {
		return errs
	}
	if member.Group != "" {
		_, err := a.Client.AutoScalingGroup(ctx, member.Group)
		errs = append(errs, err)
	}
	return append(errs, a.Balancers.Probe(ctx)...)
}

// Hook looks for the agent's termination hook in the instance's Auto Scaling group.
func (a AWS) Hook(ctx context.Context) []api.Check {
	if !a.Settings.AutoScaling {
		return hook.skip("the setting aws.autoScaling is off")
	}
	unknown := func(err error) []api.Check {
		return hook.warn(fmt.Sprint("the hook cannot be looked for: ", err), "mend what the check iam names")
	}
	member, err := a.Client.Membership(ctx)
	if err != nil {
		return unknown(err)
	}
	if member.Group == "" {
		return hook.skip("the instance is in no Auto Scaling group")
	}
	name := a.Settings.LifecycleHook
	times, exists, err := aws.DescribeHook(ctx, a.Client, member.Group, name)
	missing := fmt.Sprintf("the group %s has no termination hook named %s", member.Group, name)
	switch {
	case err != nil:
		return unknown(err)
	case !exists && a.ObserveOnly:
		return hook.skip(missing + "; add it when observeOnly is turned off")
	case !exists:
		return hook.fail(missing+", so only the shutdown lock can hold the instance, for under three minutes",
			fmt.Sprintf("run `aws autoscaling put-lifecycle-hook --auto-scaling-group-name %s --lifecycle-hook-name %s "+
				"--lifecycle-transition autoscaling:EC2_INSTANCE_TERMINATING --heartbeat-timeout 120 --default-result CONTINUE`", shellWord(member.Group), shellWord(name)))
	case a.ObserveOnly:
		return hook.warn(fmt.Sprintf("the hook %s delays each termination by its timeout of %s, as an agent that only observes does not complete it", name, times.Timeout),
			"turn observeOnly off, or remove the hook until then")
	}
	return hook.pass(fmt.Sprintf("the hook %s of the group %s can hold the instance for up to %s", name, member.Group, times.Longest))
}

// shellWord keeps a name a name in a command that somebody will paste.
func shellWord(text string) string {
	if text != "" && strings.Trim(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./") == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
