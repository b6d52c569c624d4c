package awsfake

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"sync"

	"golang.org/x/time/rate"
)

// Throttle is a token bucket for all callers together. The documented one for ELB is {40, 10}.
// ELBv2, CLB and Auto Scaling each get one for reads and one for writes.
type Throttle struct {
	Burst     int
	PerSecond float64
	Shared    bool // all ELBv2 and CLB calls draw on one bucket
}

// SetThrottle replaces the throttle and fills its buckets. The zero value turns it off.
func (c *Cloud) SetThrottle(t Throttle) {
	defer c.lock()()
	c.options.Throttle = t
	clear(c.buckets)
}

func (c *Cloud) throttle(svc *service, action string) *apiError {
	t := c.options.Throttle
	if t.Burst == 0 || svc.name == STS {
		return nil
	}
	key := svc.name
	if t.Shared && svc.name != AutoScaling {
		key = svc.iamPrefix
	} else if strings.HasPrefix(action, "Describe") {
		key += " reads"
	}
	if c.buckets[key] == nil {
		c.buckets[key] = rate.NewLimiter(rate.Limit(t.PerSecond), t.Burst)
	}
	if !c.buckets[key].Allow() {
		return refuse("Throttling", "Rate exceeded")
	}
	return nil
}

// Fault makes chosen API calls fail without effect.
type Fault struct {
	Action   string // IAM action, with wildcards: "elasticloadbalancing:Describe*"
	Resource string // ARN, with wildcards; default: any
	Times    int    // how many calls it hits; default: all
	Hang     bool   // never answer
	Code     string // default AccessDenied
	Status   int    // default 403 for AccessDenied, else 400
	Message  string
}

type fault struct {
	Fault
	hits   int
	lifted chan struct{}
}

// Inject adds a fault until undo is called, which also fails the calls that still hang with a 503.
func (c *Cloud) Inject(f Fault) (undo func()) { return c.addFault(&c.faults, f) }

// Deny answers an IAM action with AccessDenied.
func (c *Cloud) Deny(action string) (undo func()) { return c.Inject(Fault{Action: action}) }

// Hang never answers an IAM action. Pod Identity's is "eks-auth:AssumeRoleForPodIdentity".
func (c *Cloud) Hang(action string) (undo func()) { return c.Inject(Fault{Action: action, Hang: true}) }

func (c *Cloud) addFault(faults *[]*fault, spec Fault) (undo func()) {
	defer c.lock()()
	f := &fault{Fault: spec, lifted: make(chan struct{})}
	*faults = append(*faults, f)
	return sync.OnceFunc(func() {
		defer c.lock()()
		*faults = slices.DeleteFunc(*faults, func(other *fault) bool { return other == f })
		close(f.lifted)
	})
}

func (c *Cloud) takeFault(action, resource string) *fault {
	for _, f := range c.faults {
		if matchesAction([]string{f.Action}, action) && matches(cmp.Or(f.Resource, "*"), resource) && (f.Times == 0 || f.hits < f.Times) {
			f.hits++
			return f
		}
	}
	return nil
}

func (f *fault) asError(caller *credential, call Call) *apiError {
	e := &apiError{http.StatusBadRequest, f.Code, f.Code}
	if f.Code == "" || f.Code == "AccessDenied" {
		e = accessDenied(caller, call)
	}
	return &apiError{cmp.Or(f.Status, e.status), e.code, cmp.Or(f.Message, e.message)}
}

func (c *Cloud) hang(w http.ResponseWriter, r *http.Request, f *fault) {
	select {
	case <-r.Context().Done():
	case <-f.lifted:
	case <-c.done:
	}
	w.WriteHeader(http.StatusServiceUnavailable)
}
