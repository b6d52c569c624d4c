package awsfake

import (
	"net/url"
	"slices"
	"time"
)

// The values of Call.Service.
const (
	ELBv2       = "elbv2"
	ELB         = "elb"
	AutoScaling = "autoscaling"
	STS         = "sts"
	EKSAuth     = "eks-auth"
)

// Call is one API request, whether or not it succeeded.
type Call struct {
	Time       time.Time
	Instance   string // the caller, from its profile credentials or its address; may be empty
	Credential CredentialSource
	Role       string // ARN of the caller's role
	Service    string
	Action     string // as IAM names it: "elasticloadbalancing:DeregisterTargets"
	Resource   string // ARN of the one thing that the call is about, or "*"
	Params     url.Values
	Error      string // the error code, if any
	Throttled  bool
	Denied     bool
	Hung       bool
}

// MetadataRequest is one request to the metadata service.
type MetadataRequest struct {
	Time     time.Time
	Instance string // empty if the sender is not an instance
	Method   string
	Path     string
	Status   int // 0 if it hung
}

// Calls returns the API calls so far, oldest first. With actions, which may hold
// IAM wildcards, it returns only those that match one.
func (c *Cloud) Calls(actions ...string) []Call {
	defer c.lock()()
	return where(c.calls, func(call Call) bool { return len(actions) == 0 || matchesAction(actions, call.Action) })
}

// MetadataRequests returns the metadata requests so far, oldest first.
func (c *Cloud) MetadataRequests() []MetadataRequest {
	defer c.lock()()
	return slices.Clone(c.metadataLog)
}

// ClearRecords forgets the calls and metadata requests so far.
func (c *Cloud) ClearRecords() {
	defer c.lock()()
	c.calls, c.metadataLog = nil, nil
}
