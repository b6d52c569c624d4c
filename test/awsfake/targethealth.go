package awsfake

import (
	"slices"
	"time"

	"github.com/nodeagent/nodeagent/test/haproxy"
)

// Health is a target's state and reason, as DescribeTargetHealth spells them.
type Health struct{ State, Reason string }

// Every state and reason.
var (
	Registering       = Health{"initial", "Elb.RegistrationInProgress"}
	InitialChecking   = Health{"initial", "Elb.InitialHealthChecking"}
	Healthy           = Health{"healthy", ""}
	FailedChecks      = Health{"unhealthy", "Target.FailedHealthChecks"}
	CheckTimeout      = Health{"unhealthy", "Target.Timeout"}
	WrongResponseCode = Health{"unhealthy", "Target.ResponseCodeMismatch"}
	UnhealthyInternal = Health{"unhealthy", "Elb.InternalError"}
	UnhealthyDraining = Health{"unhealthy.draining", "Target.FailedHealthChecks"}
	ChecksDisabled    = Health{"unavailable", "Target.HealthCheckDisabled"}
	Unavailable       = Health{"unavailable", "Elb.InternalError"}
	NotInUse          = Health{"unused", "Target.NotInUse"}
	InvalidState      = Health{"unused", "Target.InvalidState"}
	IPUnusable        = Health{"unused", "Target.IpUnusable"}
	Draining          = Health{"draining", "Target.DeregistrationInProgress"}
	NotRegistered     = Health{"unused", "Target.NotRegistered"}
)

var descriptions = map[string]string{
	"Elb.RegistrationInProgress":      "Target registration is in progress",
	"Elb.InitialHealthChecking":       "Initial health checks in progress",
	"Elb.InternalError":               "Health checks failed due to an internal error",
	"Target.FailedHealthChecks":       "Health checks failed",
	"Target.Timeout":                  "Request timed out",
	"Target.ResponseCodeMismatch":     "Health checks failed with these codes: [503]",
	"Target.HealthCheckDisabled":      "Health checks are disabled",
	"Target.NotInUse":                 "Target group is not configured to receive traffic from the load balancer",
	"Target.InvalidState":             "Target is in the stopped state",
	"Target.IpUnusable":               "The IP address is in use by a load balancer",
	"Target.DeregistrationInProgress": "Target deregistration is in progress",
	"Target.NotRegistered":            "Target is not registered to the target group",
}

// Health is what DescribeTargetHealth says about a target now.
func (g *TargetGroup) Health(t Target) Health {
	defer g.cloud.lock()()
	return g.health(g.find(g.withPort(t)))
}

// SetHealth makes the API report h for a registered target until it is deregistered.
// It does not steer traffic. The zero Health lifts it.
func (g *TargetGroup) SetHealth(t Target, h Health) {
	defer g.cloud.lock()()
	if m := g.mustFind(g.withPort(t)); m != nil {
		m.forced = h
	}
}

func (g *TargetGroup) health(m *member) Health {
	switch {
	case m == nil:
		return NotRegistered
	case m.draining:
		return Draining
	case m.forced != Health{}:
		return m.forced
	case g.LoadBalancer == nil || m.Zone != "all" && !slices.Contains(g.LoadBalancer.Zones, m.Zone):
		return NotInUse
	case m.instance != nil && m.instance.stopped:
		return InvalidState
	case time.Until(m.readyAt) > g.Initial/2:
		return Registering
	}
	checks := g.checked(m)
	switch {
	case time.Now().Before(m.readyAt) || checks.Verdict == haproxy.Unchecked:
		return InitialChecking
	case !checks.Failing():
		return Healthy
	case g.attributes[ResetUnhealthy] == "false" && time.Since(checks.Since) < g.duration(UnhealthyDrainingInterval):
		return UnhealthyDraining
	case g.Kind == ALB && checks.Verdict == haproxy.TimedOut:
		return CheckTimeout
	case g.Kind == ALB && checks.Verdict == haproxy.WrongStatus:
		return WrongResponseCode
	}
	return FailedChecks
}
