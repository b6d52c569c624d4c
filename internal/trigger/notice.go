// Package trigger is how a trigger tells the agent that the node is about to leave.
// The triggers are in its subpackages, and in those of cloud.
package trigger

import (
	"context"
	"time"
)

// Source names a trigger. It is stored in the journal and shown to users.
type Source string

// The triggers.
const (
	Shutdown       Source = "shutdown"
	LifecycleHook  Source = "lifecycle-hook"
	Spot           Source = "spot"
	ScheduledEvent Source = "scheduled-event"
	Rebalance      Source = "rebalance"
	Preemption     Source = "preemption"
	Maintenance    Source = "maintenance"
	Cordon         Source = "cordon"
	Taint          Source = "taint"
	Eviction       Source = "eviction"
	Request        Source = "request"
)

// Notice asks for a drain.
type Notice struct {
	Source Source `json:"source"`
	// Reason is one short phrase for people, such as "the system is powering off".
	Reason string `json:"reason"`
	// Deadline is the latest that the trigger allows. Zero leaves it to the configured timeout.
	Deadline time.Time `json:"deadline,omitzero"`
	// Forced means that the machine goes whether or not the drain succeeds.
	Forced bool `json:"forced,omitempty"`
	// Permanent means that the machine will not boot again.
	Permanent bool `json:"forGood,omitempty"`
	// Replaced means that another machine is being started in this one's place.
	Replaced bool `json:"replaced,omitempty"`
	// Tentative means that the tool which asks has yet to add the capacity, and may still give up.
	Tentative bool `json:"tentative,omitempty"`
	// Reboots means that the machine reboots if the drain is clean.
	Reboots bool `json:"reboots,omitempty"`
	// PowersOff means that the machine is known to stay off until somebody starts it.
	PowersOff bool `json:"powersOff,omitempty"`
	// SomePods means that only the pods that match a selector are to move.
	SomePods bool `json:"-"`
	// Release lets the machine go. It is called when the drain ends, whatever the outcome,
	// must not block, and may be called again. It is nil when the trigger holds nothing.
	Release func() `json:"-"`
}

// Inbox receives what triggers see. Both calls are safe to repeat.
type Inbox interface {
	// Notify starts a drain, or joins the one that is running.
	Notify(Notice)
	// Withdraw says that the source no longer wants the node to leave.
	// The drain is undone when no source is left.
	Withdraw(Source)
}

// Trigger watches one reason for a node to leave.
//
// A trigger reports levels, not edges: its first successful look ends in Notify or Withdraw, so
// that a restarted agent learns whether the drain in its journal is still wanted. A look that
// fails ends in neither.
type Trigger interface {
	// Watch runs until ctx ends, and outlives every error.
	Watch(ctx context.Context, inbox Inbox)
}

// Renewer is an Inbox for a trigger that can ask again.
type Renewer interface {
	Inbox
	// Renew is Notify for a notice that starts anew. It returns once the notice has been taken in.
	Renew(context.Context, Notice)
}

// NopInbox drops every notice. It is for an agent that only undoes drains.
type NopInbox struct{}

// Notify implements Inbox.
func (NopInbox) Notify(Notice) {}

// Renew implements Renewer.
func (NopInbox) Renew(context.Context, Notice) {}

// Withdraw implements Inbox.
func (NopInbox) Withdraw(Source) {}
