package awsfake

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// ASGOptions describe an ASG.
type ASGOptions struct {
	Name         string // default: a new one
	TargetGroups []*TargetGroup
	Classics     []*Classic
	Hooks        []Hook
	Tags         map[string]string

	HookDelay       time.Duration // if set, hooks go live this long after Terminate, not when the attached balancers have drained
	RetainOnAbandon bool          // ABANDON parks an instance in Terminating:Retained
	ProceedFor      time.Duration // how long an instance shows as Terminating:Proceed before it is absent; default 30 s
}

// ASG is an Auto Scaling group. It launches nothing by itself. Its options are read-only.
type ASG struct {
	ASGOptions
	ARN string
	serial
	cloud *Cloud
}

// AddASG makes an empty group.
func (c *Cloud) AddASG(o ASGOptions) *ASG {
	defer c.lock()()
	n := c.next()
	o.Name, o.ProceedFor = cmp.Or(o.Name, fmt.Sprintf("asg-%d", n)), cmp.Or(o.ProceedFor, 30*time.Second)
	o.Hooks = slices.Clone(o.Hooks)
	for i, h := range o.Hooks {
		o.Hooks[i] = h.withDefaults()
	}
	resource := fmt.Sprintf("autoScalingGroup:00000000-0000-4000-8000-%012x:autoScalingGroupName/%s", n, o.Name)
	a := &ASG{o, c.arn("autoscaling", Account, resource), serial(n), c}
	c.scalingGroups = append(c.scalingGroups, a)
	return a
}

// Add puts instances InService, also from Standby or the warm pool. It seeds each into every attached
// balancer that lacks it, on a target group's own port.
func (a *ASG) Add(instances ...*Instance) {
	defer a.cloud.lock()()
	for _, i := range instances {
		i.asg = a
		i.head("InService", "InService")
		for _, g := range a.TargetGroups {
			if !slices.ContainsFunc(g.listed(), func(m *member) bool { return m.ID == i.ID && !m.draining }) {
				g.register(i.Target(g.Port), 0, true)
			}
		}
		for _, b := range a.Classics {
			b.register(Target{ID: i.ID}, 0, true)
		}
	}
}

// AddWarm puts a fresh instance, which has never served, in the warm pool in a state such as "Warmed:Running".
func (a *ASG) AddWarm(i *Instance, state string) {
	defer a.cloud.lock()()
	i.asg = a
	i.head(state, state)
}

// Terminate scales an instance in, and returns at once. Its metadata reads Terminated from now on, while it goes
// through Terminating (the attached balancers drain), Terminating:Wait (hooks live) and Terminating:Proceed (PowerOff).
func (a *ASG) Terminate(i *Instance) {
	a.remove(i, "Terminated", "Terminating", func() {
		a.runHooks(i, "Terminating:Wait", func(abandoned bool) {
			if abandoned && a.RetainOnAbandon {
				i.lifecycle = "Terminating:Retained"
				return
			}
			a.proceed(i)
		})
	})
}

// ReturnToWarmPool scales an instance in to "Warmed:Stopped", "Warmed:Hibernated" or "Warmed:Running".
// The termination hooks run in Warmed:Pending:Wait. Then comes PowerOff, CutPower or nothing, in that order of states.
func (a *ASG) ReturnToWarmPool(i *Instance, state string) {
	a.remove(i, state, "Warmed:Pending", func() {
		a.runHooks(i, "Warmed:Pending:Wait", func(bool) {
			i.lifecycle = state
			switch state {
			case "Warmed:Stopped":
				i.shutdown()
			case "Warmed:Hibernated":
				i.cutPowerAfter(0)
			}
		})
	})
}

// Standby takes an instance out of the attached balancers. No hook runs, and it stays on.
func (a *ASG) Standby(i *Instance) {
	a.remove(i, "Standby", "EnteringStandby", func() { i.lifecycle = "Standby" })
}

// Detach takes an instance out of the attached balancers and then out of the group. No hook runs, and it stays on.
func (a *ASG) Detach(i *Instance) {
	a.remove(i, "Detached", "Detaching", func() { i.asg, i.lifecycle = nil, "" })
}

// LifecycleState is the instance's current state in its group, or empty if it is in none.
func (i *Instance) LifecycleState() string {
	defer i.cloud.lock()()
	return i.lifecycle
}

// remove sends i towards destination, and calls then when it has left the attached balancers.
func (a *ASG) remove(i *Instance, destination, state string, then func()) {
	defer a.cloud.lock()()
	if i.asg != a {
		a.cloud.t.Errorf("awsfake: %s is not in %s", i.ID, a.Name)
		return
	}
	i.head(destination, state)
	then = i.unlessRedirected(then)
	waiting := 1
	left := func() {
		if waiting--; waiting == 0 && a.HookDelay == 0 {
			then()
		}
	}
	leave := func(p *pool, drain func(*member)) {
		for _, m := range where(p.listed(), func(m *member) bool { return m.ID == i.ID }) {
			waiting++
			m.onGone = append(m.onGone, left)
			drain(m)
		}
	}
	for _, g := range a.TargetGroups {
		leave(&g.pool, g.drain)
	}
	for _, b := range a.Classics {
		leave(&b.pool, b.drain)
	}
	left()
	if a.HookDelay > 0 {
		a.cloud.after(a.HookDelay, then)
	}
}

func (a *ASG) proceed(i *Instance) {
	i.lifecycle = "Terminating:Proceed"
	i.shutdown()
	a.cloud.after(a.ProceedFor, i.unlessRedirected(func() { i.asg, i.lifecycle = nil, "" }))
}

// head starts a new transition, which ends any earlier one. The metadata shows only the destination.
func (i *Instance) head(destination, state string) {
	i.transitions++
	i.notices[LifecyclePath], i.lifecycle, i.actions = destination, state, nil
}

func (i *Instance) unlessRedirected(f func()) func() {
	transition := i.transitions
	return func() {
		if i.transitions == transition {
			f()
		}
	}
}
