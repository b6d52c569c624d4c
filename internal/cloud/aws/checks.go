package aws

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/cloud/aws/awsclient"
	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/doctor"
	"github.com/nodeagent/nodeagent/internal/lbderegister/elb"
)

const hookCheck doctor.Name = "hook"

// checks are the doctor's for a node on EC2.
type checks struct {
	Client      *awsclient.Client
	Settings    config.AWS
	ObserveOnly bool
	// Balancers is nil when the settings leave them alone.
	Balancers *elb.Provider
}

// Metadata reads a path that a notice would come by.
func (a checks) Metadata(ctx context.Context) []api.Check {
	_, err := reader(a.Client, "spot/instance-action")(ctx)
	return doctor.JudgeMetadata(err, "run `aws ec2 modify-instance-metadata-options --instance-id "+a.Client.ID+" --http-endpoint enabled`, "+
		"and see that no firewall keeps the node's own network from it")
}

// IAM makes each read once. AWS has no way to try the writes without making them.
func (a checks) IAM(ctx context.Context) []api.Check {
	if a.Balancers == nil && !a.Settings.AutoScaling {
		return doctor.IAM.Skip("the settings call for no AWS API")
	}
	if err := a.Client.Authenticate(ctx); err != nil {
		return doctor.IAM.Fail(err.Error(), "give the agent a role by Pod Identity, IRSA or the instance profile, and restart its pod")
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
		return doctor.IAM.Fail("the agent's role is denied "+strings.Join(slices.Compact(denied), ", "), "attach deploy/aws/iam-policy.json to that role")
	case len(others) > 0:
		return doctor.IAM.Fail(others[0], "see that the node can reach AWS's API, by a NAT gateway or VPC endpoints, and that the account is not being throttled")
	}
	var writes []string
	if a.Balancers != nil {
		writes = append(writes, "removing and registering targets")
	}
	if a.Settings.AutoScaling {
		writes = append(writes, "renewing and completing the hook")
	}
	return doctor.IAM.Pass("the reads are allowed; not checked, as only a real write would show it: " + strings.Join(writes, ", and "))
}

func (a checks) probe(ctx context.Context) []error {
	member, err := a.Client.Membership(ctx)
	errs := []error{err}
	if member.Group != "" && a.Settings.AutoScaling {
		h := hook{client: a.Client, group: member.Group, name: a.Settings.LifecycleHook}
		_, err := h.describe(ctx)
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
func (a checks) Hook(ctx context.Context) []api.Check {
	if !a.Settings.AutoScaling {
		return hookCheck.Skip("the setting aws.autoScaling is off")
	}
	unknown := func(err error) []api.Check {
		return hookCheck.Warn(fmt.Sprint("the hook cannot be looked for: ", err), "mend what the check iam names")
	}
	member, err := a.Client.Membership(ctx)
	if err != nil {
		return unknown(err)
	}
	if member.Group == "" {
		return hookCheck.Skip("the instance is in no Auto Scaling group")
	}
	name := a.Settings.LifecycleHook
	h := hook{client: a.Client, group: member.Group, name: name}
	exists, err := h.describe(ctx)
	missing := fmt.Sprintf("the group %s has no termination hook named %s", member.Group, name)
	switch {
	case err != nil:
		return unknown(err)
	case !exists && a.ObserveOnly:
		return hookCheck.Skip(missing + "; add it when observeOnly is turned off")
	case !exists:
		return hookCheck.Fail(missing+", so only the shutdown lock can hold the instance, for under three minutes",
			fmt.Sprintf("run `aws autoscaling put-lifecycle-hook --auto-scaling-group-name %s --lifecycle-hook-name %s "+
				"--lifecycle-transition autoscaling:EC2_INSTANCE_TERMINATING --heartbeat-timeout 120 --default-result CONTINUE`", shellWord(member.Group), shellWord(name)))
	case a.ObserveOnly:
		return hookCheck.Warn(fmt.Sprintf("the hook %s delays each termination by its timeout of %s, as an agent that only observes does not complete it", name, h.timeout),
			"turn observeOnly off, or remove the hook until then")
	}
	return hookCheck.Pass(fmt.Sprintf("the hook %s of the group %s can hold the instance for up to %s", name, member.Group, h.longest))
}

// shellWord keeps a name a name in a command that somebody will paste.
func shellWord(text string) string {
	if text != "" && strings.Trim(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./") == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
