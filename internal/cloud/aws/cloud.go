package aws

import (
	"context"
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/internal/cloud"
	"github.com/nodeagent/nodeagent/internal/cloud/aws/awsclient"
	"github.com/nodeagent/nodeagent/internal/doctor"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/lbderegister/elb"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// Cloud is EC2.
var Cloud = cloud.Kind{
	Scheme:          "aws",
	PowerOffLimit:   170 * time.Second,
	ResetsUnhealthy: true,
	Sources:         []trigger.Source{trigger.LifecycleHook, trigger.Spot, trigger.ScheduledEvent, trigger.Rebalance},
	Connect:         connect,
}

func connect(ctx context.Context, env cloud.Env, providerID string) (found cloud.Parts, err error) {
	instance, ok := awsclient.ParseProviderID(providerID)
	if !ok {
		return found, nil
	}
	client, err := awsclient.New(ctx, instance, env.Log, nil)
	if err != nil {
		return found, err
	}
	settings, observeOnly := env.Settings.AWS, env.Settings.ObserveOnly
	found.Triggers = Triggers(client, settings, observeOnly, env.Log)
	check := checks{Client: client, Settings: settings, ObserveOnly: observeOnly}
	if settings.LoadBalancers {
		check.Balancers = elb.New(client, settings, cluster{env.Client, env.Namespace}, env.Log)
		found.Providers, found.Misnamed = []lbderegister.Provider{check.Balancers}, check.Balancers.Misnamed
		found.Learn = func(ctx context.Context) { check.Balancers.Learn(ctx, env.Client.Leases, env.Namespace) }
		found.Permissions = []doctor.Access{
			{Verb: "get", Resource: "configmaps", Namespace: env.Namespace, Name: sharedRecordName},
			{Verb: "list", Group: "elbv2.k8s.aws", Resource: "targetgroupbindings"},
			{Verb: "list", Group: "eks.amazonaws.com", Resource: "targetgroupbindings"},
		}
		if !observeOnly {
			found.Permissions = slices.Insert(found.Permissions, 1, doctor.Access{Verb: "patch", Resource: "configmaps", Namespace: env.Namespace, Name: sharedRecordName})
		}
	}
	found.Checks = []doctor.Checker{check.Metadata, check.IAM, check.Hook}
	return found, nil
}
