package awsfake

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

var autoScalingService = &service{
	name: AutoScaling, iamPrefix: "autoscaling", namespace: "http://autoscaling.amazonaws.com/doc/2011-01-01/",
	resource: func(c *Cloud, r *request) (string, map[string]string) {
		if a, err := c.findASG(r); err == nil {
			return a.ARN, a.Tags
		}
		return "*", nil
	},
	actions: map[string]func(*Cloud, *request) (markup, *apiError){
		"DescribeAutoScalingInstances": (*Cloud).describeScalingInstances,
		"DescribeAutoScalingGroups":    (*Cloud).describeScalingGroups,
		"DescribeLifecycleHooks":       (*Cloud).describeHooks,
		"RecordLifecycleActionHeartbeat": func(c *Cloud, r *request) (markup, *apiError) {
			action, err := c.findAction(r)
			if err == nil {
				action.heartbeats++
				action.startTimeout()
			}
			return "", err
		},
		"CompleteLifecycleAction": func(c *Cloud, r *request) (markup, *apiError) { //nolint:unparam // all actions share a signature
			result := r.Get("LifecycleActionResult")
			if result != "CONTINUE" && result != "ABANDON" {
				return "", refuse("ValidationError", "LifecycleActionResult must be CONTINUE or ABANDON")
			}
			action, err := c.findAction(r)
			if err == nil {
				action.end(result, false)
			}
			return "", err
		},
	},
}

func (c *Cloud) findASG(r *request) (*ASG, *apiError) {
	for _, a := range c.scalingGroups {
		if a.Name == r.Get("AutoScalingGroupName") {
			return a, nil
		}
	}
	return nil, refuse("ValidationError", "Group %s not found", r.Get("AutoScalingGroupName"))
}

// findAction gives one error for too early, already completed, timed out and the wrong hook.
func (c *Cloud) findAction(r *request) (*lifecycleAction, *apiError) {
	a, err := c.findASG(r)
	if err != nil {
		return nil, err
	}
	if i := c.instances[r.Get("InstanceId")]; i != nil && i.asg == a {
		if action := i.actions[r.Get("LifecycleHookName")]; action != nil {
			return action, nil
		}
	}
	return nil, refuse("ValidationError", "No active Lifecycle Action found with instance ID %s", r.Get("InstanceId"))
}

func (c *Cloud) instancesWhere(keep func(*Instance) bool) []*Instance {
	found := where(slices.Collect(maps.Values(c.instances)), keep)
	slices.SortFunc(found, func(a, b *Instance) int { return cmp.Compare(a.serial, b.serial) })
	return found
}

func (c *Cloud) describeScalingInstances(r *request) (markup, *apiError) {
	ids := r.members("InstanceIds")
	if len(ids) > 50 {
		return "", refuse("ValidationError", "The number of instance ids that may be passed in is limited to 50")
	}
	found := c.instancesWhere(func(i *Instance) bool { return i.asg != nil && (len(ids) == 0 || slices.Contains(ids, i.ID)) })
	return page(c, r, instancePager, "AutoScalingInstances", found, func(i *Instance) markup {
		return i.describe() + text("AutoScalingGroupName", i.asg.Name) + text("HealthStatus", "HEALTHY")
	})
}

func (i *Instance) describe() markup {
	return join(text("InstanceId", i.ID), text("AvailabilityZone", i.Zone), text("LifecycleState", i.lifecycle), boolean("ProtectedFromScaleIn", false))
}

func (c *Cloud) describeScalingGroups(r *request) (markup, *apiError) {
	found, _ := pick(c.scalingGroups, r.members("AutoScalingGroupNames"), func(a *ASG) string { return a.Name })
	return page(c, r, asgPager, "AutoScalingGroups", found, func(a *ASG) markup {
		instances := c.instancesWhere(func(i *Instance) bool { return i.asg == a && !strings.HasPrefix(i.lifecycle, "Warmed:") })
		serving := len(where(instances, func(i *Instance) bool { return i.lifecycle == "InService" }))
		return join(text("AutoScalingGroupName", a.Name), text("AutoScalingGroupARN", a.ARN), pairs("Tags", a.Tags),
			number("MinSize", 0), number("MaxSize", len(instances)), number("DesiredCapacity", serving),
			list("TargetGroupARNs", a.TargetGroups, func(g *TargetGroup) markup { return escape(g.ARN) }),
			list("LoadBalancerNames", a.Classics, func(b *Classic) markup { return escape(b.Name) }),
			list("Instances", instances, func(i *Instance) markup { return i.describe() + text("HealthStatus", "Healthy") }))
	})
}

func (c *Cloud) describeHooks(r *request) (markup, *apiError) {
	a, err := c.findASG(r)
	if err != nil {
		return "", err
	}
	hooks, _ := pick(a.Hooks, r.members("LifecycleHookNames"), func(h Hook) string { return h.Name })
	return list("LifecycleHooks", hooks, func(h Hook) markup {
		transition := "autoscaling:EC2_INSTANCE_TERMINATING"
		if h.Launch {
			transition = "autoscaling:EC2_INSTANCE_LAUNCHING"
		}
		return join(text("LifecycleHookName", h.Name), text("AutoScalingGroupName", a.Name), text("LifecycleTransition", transition),
			seconds("HeartbeatTimeout", h.HeartbeatTimeout), seconds("GlobalTimeout", h.GlobalTimeout), text("DefaultResult", h.DefaultResult))
	}), nil
}
