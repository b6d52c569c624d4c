// Package lbderegister takes a node and its pods out of their load balancers, and puts them back.
// Each kind of balancer is a Provider in a subpackage.
package lbderegister

import (
	"context"
	"net/netip"
	"time"
)

// Provider speaks to one kind of balancer. Its methods may run concurrently. They back off on
// throttling until ctx ends, and an error names the action and the resource.
type Provider interface {
	// Name is stored in the journal, so it never changes.
	Name() string
	// Find reads afresh the groups that are known to hold the subject, and reports each that does
	// as soon as it has it. One group's failure does not stop the rest.
	Find(ctx context.Context, subject Subject, found func(Group)) error
	// FindNew does the same for groups that Find could not know of. It runs after Find.
	FindNew(ctx context.Context, subject Subject, found func(Group)) error
	// Members reads a group afresh. A group that no longer exists has none.
	Members(ctx context.Context, group GroupRef) ([]Member, error)
	// Remove asks the balancer to send nothing new to the targets.
	Remove(ctx context.Context, group GroupRef, targets []Target) error
	// Restore puts back targets that were removed. A group that no longer exists is no error.
	Restore(ctx context.Context, group GroupRef, targets []Target) error
}

// Slots is a Provider whose targets are slots. A slot keeps its ID and its removal when its address
// changes, so a removal that is not taken back would fall on the next pod.
type Slots interface {
	Provider
	// Vacate takes back the removal of slots whose pod has gone, or that have a new address. It returns
	// those that must stay out for now, as they would send clients to a dead address.
	Vacate(ctx context.Context, group GroupRef, targets []Target) (kept []Target, err error)
}

// Subject is what is leaving. A provider knows its own name for the node, such as an instance ID.
type Subject struct {
	NodeAddrs []netip.Addr
	// PodAddrs are those of the node's pods that have a network of their own.
	PodAddrs []netip.Addr
	// Services are those that select one of the node's pods.
	Services []Service
}

// Service is what providers need to know of a Kubernetes Service.
type Service struct {
	Namespace, Name string
	Annotations     map[string]string
	// PodAddrs are those of the subject's that it selects.
	PodAddrs []netip.Addr
}

// GroupRef names a set of targets that share traffic: a target group, a CLB, an HAProxy backend.
// It is stored in the journal, and is all that a provider gets after a reboot.
type GroupRef struct {
	Provider string `json:"provider"`
	ID       string `json:"id"`
	// Name is the short form for people.
	Name string `json:"name"`
}

// Group is one reading of a group that holds the subject.
type Group struct {
	GroupRef
	Members []Member
	// Settle is the longest that this balancer is known to go on sending after a removal.
	Settle time.Duration
	// Checkers are the addresses from which the balancer goes on checking a target that it has let go of.
	Checkers []netip.Addr
	// Zonal means that traffic stays in the zone where it arrives, so each zone needs a target.
	Zonal bool
	// Recheck, if set, is how often to read the group again because it can forget a removal.
	Recheck time.Duration
	// ControllerOnly means that the agent cannot remove a pod: it leaves when it leaves its Service.
	ControllerOnly bool
	// Unseen is set, in place of Members, for a group that cannot be read. It has the addresses of the
	// pods that the group is taken to hold, as it follows their Service. Only its controller removes them.
	Unseen []netip.Addr
	// Warnings say what will lose requests however well the drain goes, and how to fix it.
	Warnings []string
}

// Target is one destination in a group. It is stored in the journal.
type Target struct {
	// ID is the provider's name for it: an instance ID, an address, a server name.
	ID string `json:"id"`
	// Port is where the traffic arrives. A CLB gives one target for each of its instance ports.
	Port uint16 `json:"port"`
	// Addr is set when the balancer sends to an address and not to an instance.
	Addr netip.Addr `json:"addr,omitzero"`
	// Detail is whatever else the provider needs in order to restore the target unchanged.
	Detail string `json:"detail,omitempty"`
}

// Member is a target and its state.
type Member struct {
	Target
	State State
	// OnNode is true when the target is this node itself, by instance or by one of its addresses.
	OnNode bool
	// Foreign marks a Leaving target whose state is not one that Remove sets, so Restore leaves it.
	Foreign bool
	// Zone is empty where the provider does not know it.
	Zone string
	// LastUsed is when the balancer last gave the target a client. Zero means unknown.
	LastUsed time.Time
}

// State is what a balancer does with a target. A target that has left is no Member at all.
type State int

// The states of a target.
const (
	// Healthy targets get traffic.
	Healthy State = iota + 1
	// Starting targets are registered, and have yet to pass their first checks.
	Starting
	// Unhealthy targets are registered, but fail their checks or are not in use.
	Unhealthy
	// Leaving targets have been removed, by the agent or by somebody else.
	Leaving
)
