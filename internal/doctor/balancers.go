package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

// listedFaults keeps the answer short on a node with many balancers that share one fault.
const listedFaults = 10

// Balancers are those that send to the node or its pods.
type Balancers struct {
	Client *kube.Client
	// Search reads afresh those that the agent can speak to.
	Search func(context.Context) ([]lbderegister.Group, error)
	// Misnamed returns warnings about balancers that are named somewhere, and cannot be reached. It may be nil.
	Misnamed func() []string
}

// Check looks for balancers that lose requests however well a drain goes.
func (b Balancers) Check(ctx context.Context) (checks []api.Check) {
	groups, err := b.Search(ctx)
	if err != nil {
		checks = balancers.Fail(fmt.Sprint("not every balancer could be found, so a drain relies on the label: ", err),
			"mend what the check iam names, if anything; for HAProxy, see that each of haproxy.instances is its runtime API at level admin")
	}
	var faults []string
	for _, group := range groups {
		faults = append(faults, group.Warnings...)
	}
	slices.Sort(faults)
	faults = slices.Compact(faults)
	for _, fault := range faults[:min(len(faults), listedFaults)] {
		checks = append(checks, balancers.Fail(splitWarning(fault))...)
	}
	if more := len(faults) - listedFaults; more > 0 {
		checks = append(checks, balancers.Fail(fmt.Sprintf("and %d more", more), "mend those above, and run this again")...)
	}
	if b.Misnamed != nil {
		misnamed := b.Misnamed()
		for _, warning := range misnamed[:min(len(misnamed), listedFaults)] {
			checks = append(checks, balancers.Warn(splitWarning(warning))...)
		}
	}
	all, err := kubeproxy.ListServices(ctx, b.Client, "")
	switch services := all.OnMetalLB(); {
	case err != nil:
		checks = append(checks, balancers.Warn(fmt.Sprint("the Services cannot be listed to look for MetalLB: ", err), "mend what the check rbac names")...)
	case len(services) > 0:
		checks = append(checks, balancers.Warn(MetalLBRisk(services),
			"with nodeSelectors in its advertisements, announce only from nodes that are drained at a quiet time; or put a balancer that drains in front")...)
	}
	switch {
	case len(checks) > 0:
		return checks
	case len(groups) == 0:
		return balancers.Pass("the agent can speak to none that holds this node; one that follows the label cannot be checked")
	}
	return balancers.Pass("found " + step.Count(len(groups), "balancer") + ", and none cuts connections on a removal")
}

// splitWarning parts a provider's warning, most of which end in their fix.
func splitWarning(warning string) (message, fix string) {
	if strings.Contains(warning, kubeproxy.NEGAnnotation) {
		return warning, "remove that annotation, so that its controller writes it afresh"
	}
	// A fix can itself end in an annotation and its quoted value.
	beforeValue, _, _ := strings.Cut(warning, `: "`)
	if at := strings.LastIndex(beforeValue, ": "); at >= 0 {
		return warning[:at], fmt.Sprintf("%.800s", warning[at+2:])
	}
	return warning, "change that in the balancer's settings"
}

// MetalLBRisk says what a drain does to those Services.
func MetalLBRisk(services []string) string {
	return "MetalLB cuts the connections through a node that leaves, and this node may be announcing " + step.List(services)
}
