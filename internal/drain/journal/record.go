// Package journal keeps, in one file on the host, what a restarted agent needs in order to resume
// a drain or undo it.
package journal

import (
	"net/netip"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// version is the format that this release writes. Fields may be added without changing it.
const version = 1

// Record is the whole journal. The cordon, the label and detached pods are not in it: each is
// marked on the API object, in the same write that changes the object.
type Record struct {
	Version int `json:"version"`
	// Drain is set from the first notice until everything has been put back.
	Drain *Drain `json:"drain,omitempty"`
	// Removals are written before the balancer is asked, and dropped once they are restored.
	Removals []Removal `json:"removals,omitempty"`
	// Labeled is when the exclusion label was last set.
	Labeled Moment `json:"labeled,omitzero"`
	// Last is the report of the last drain that ended.
	Last    *api.Drain  `json:"last,omitempty"`
	History api.History `json:"history,omitempty"`
	// Turn names the Lease that the node keeps until it is back.
	Turn string `json:"turn,omitempty"`
	// Recovering lasts from the end of an undo until the node serves as before.
	Recovering bool `json:"recovering,omitempty"`
}

// Drain is a drain that is running, or has ended and is still wanted.
type Drain struct {
	// Boot tells a restart of the agent from a restart of the machine.
	Boot    string    `json:"boot"`
	Started time.Time `json:"started"`
	// Saved and Uptime are the same moment on two clocks, so that a change of the time can be told.
	Saved  time.Time     `json:"saved,omitzero"`
	Uptime time.Duration `json:"uptime,omitempty"`
	// Notices carry the deadlines in force, with the timeout applied.
	Notices []trigger.Notice `json:"notices,omitempty"`
	// Answered are the notices that were there when a drain ended.
	Answered []trigger.Source `json:"answered,omitempty"`
	Ended    bool             `json:"ended,omitempty"`
	// Final means that it was forced and ran its course, so later triggers are released at once.
	Final bool `json:"final,omitempty"`
	// Follows means that it began after another had ended, with no undo between.
	Follows bool `json:"follows,omitempty"`
	// Problems are the ledger's entries that a later agent could not work out again.
	Problems []ledger.Entry `json:"problems,omitempty"`
	// DrainedAt is when this drain, or one before it with no undo between, ended cleanly.
	DrainedAt time.Time `json:"drainedAt,omitzero"`
}

// StandsIn reports whether the drain is of this boot and a trigger still wanted it, so that it is resumed and not undone.
func (d *Drain) StandsIn(boot string) bool { return d != nil && d.Boot == boot && len(d.Notices) > 0 }

// Removal is one target that the agent takes out of one group.
type Removal struct {
	Provider  string     `json:"provider"`
	Group     string     `json:"group"`
	GroupName string     `json:"groupName"`
	ID        string     `json:"id"`
	Port      uint16     `json:"port"`
	Addr      netip.Addr `json:"addr,omitzero"`
	Detail    string     `json:"detail,omitempty"`
	// Pod is the UID of the pod that has Addr, or empty for the node itself.
	// An address outlives its pod, and must not be restored for another pod that has it since.
	Pod string `json:"pod,omitempty"`
	// SettleSeconds is how long the balancer may go on sending.
	SettleSeconds int `json:"settleSeconds"`
	// Confirmed is when the balancer was seen to have let go of the node.
	Confirmed Moment `json:"confirmed,omitzero"`
}
