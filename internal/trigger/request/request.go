// Package request is the trigger for a drain that an operator asks for.
package request

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/node"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// Trigger follows api.DrainAnnotation. A request that root makes on the node is
// kept in a file, and stands in for the annotation until the API server has taken it.
type Trigger struct {
	Self     node.Annotated
	StateDir string
	// Warn reports a bad annotation.
	Warn    func(problem string)
	Reboots Reboots
	Log     *slog.Logger

	woken step.Signal

	mu sync.Mutex
	// unsent is the value from the socket, and sentAs the Node's version once that has it.
	unsent *string
	sentAs uint64
	// inForce is set before the drain hears of it, and actedOn after.
	inForce *api.Request
	actedOn string
}

const withdrawn = "false"

func (r *Trigger) file() string { return filepath.Join(r.StateDir, "unsent-request") }

// Load takes up a request that an earlier agent could not send. Call it before any other method.
func (r *Trigger) Load() {
	if value, err := os.ReadFile(r.file()); err == nil && len(value) > 0 {
		r.unsent = new(string(value))
	}
}

// InForce returns the request that a drain should follow, or the zero Request.
func (r *Trigger) InForce() api.Request {
	r.mu.Lock()
	request := r.inForce
	r.mu.Unlock()
	// A drain that is resumed can ask before Watch has had its first look.
	if value, known := r.wanted(); request == nil && known {
		request, _ = api.ParseRequest(value)
	}
	if request == nil {
		return api.Request{}
	}
	return *request
}

// Timeout is zero unless the source is this trigger, and the request in force has a timeout of its own.
func (r *Trigger) Timeout(source trigger.Source) time.Duration {
	if source != trigger.Request {
		return 0
	}
	return r.InForce().Timeout()
}

// ActedOn returns the value of the request that the drain has taken in, or nothing.
func (r *Trigger) ActedOn() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.actedOn
}

// Set is a valid request from the socket. nil withdraws.
func (r *Trigger) Set(request *api.Request) {
	value := withdrawn
	if request != nil {
		value = *request.Value()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unsent, r.sentAs = &value, 0
	if err := errors.Join(os.MkdirAll(r.StateDir, 0o700), os.WriteFile(r.file(), []byte(value), 0o600)); err != nil {
		r.Log.Warn("the request is lost if the agent restarts before the API server has it", "cause", err)
	}
	r.woken.Wake()
}

func versionOf(node *corev1.Node) uint64 {
	version, _ := strconv.ParseUint(node.ResourceVersion, 10, 64)
	return version
}

func (r *Trigger) wanted() (value string, known bool) {
	node, err := r.Self.Live()
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.unsent != nil && (r.sentAs == 0 || err != nil || versionOf(node) < r.sentAs):
		return *r.unsent, true
	case err != nil:
		return "", false
	}
	r.unsent = nil
	if value, set := node.Annotations[api.DrainAnnotation]; set {
		return value, true
	}
	return withdrawn, true
}

// Watch reports levels, as a trigger.Trigger does, until ctx ends.
func (r *Trigger) Watch(ctx context.Context, drains trigger.Renewer) {
	var sender sync.WaitGroup
	defer sender.Wait()
	sender.Go(func() { r.send(ctx) })
	var last *string
	for {
		changed, woken := r.Self.NextChange(), r.woken.Next()
		value, known := r.wanted()
		if request, _ := api.ParseRequest(value); known && r.Reboots.hasLapsed(request) {
			r.Set(nil)
			continue
		}
		if known && (last == nil || value != *last) {
			r.apply(ctx, drains, value, last == nil)
			last = &value
		}
		select {
		case <-changed:
		case <-woken:
		case <-ctx.Done():
			return
		}
	}
}

func (r *Trigger) apply(ctx context.Context, drains trigger.Renewer, value string, first bool) {
	request, err := api.ParseRequest(value)
	if request != nil && request.Reboot != "" && !r.Reboots.Allowed {
		err = ErrRebootsForbidden
	}
	if err != nil {
		// A typing error neither starts a drain nor undoes one.
		r.Warn(fmt.Sprintf("ignoring the annotation %s=%.40q: %v", api.DrainAnnotation, value, err))
		return
	}
	r.mu.Lock()
	r.inForce = request
	r.mu.Unlock()
	actedOn := ""
	if request == nil {
		drains.Withdraw(trigger.Request)
	} else {
		actedOn = *request.Value()
		n := trigger.Notice{Source: trigger.Request, Reason: "a drain was requested", Permanent: request.Force, SomePods: request.PodSelector != ""}
		if n.Reboots = request.Reboot != ""; n.Reboots {
			n.Reason = "a reboot was requested"
		}
		if first {
			drains.Notify(n) // a drain that is resumed keeps its deadline
		} else {
			drains.Renew(ctx, n)
		}
	}
	r.mu.Lock()
	r.actedOn = actedOn
	r.mu.Unlock()
}

// send puts the socket's requests on the Node, where everybody can see and withdraw them.
func (r *Trigger) send(ctx context.Context) {
	for {
		woken, rest := r.woken.Next(), time.Hour
		r.mu.Lock()
		value, due := r.unsent, r.unsent != nil && r.sentAs == 0
		r.mu.Unlock()
		if due && r.sendOne(ctx, value) != nil {
			rest = 5 * time.Second
		}
		if !step.Pause(ctx, woken, rest) {
			return
		}
	}
}

func (r *Trigger) sendOne(ctx context.Context, value *string) error {
	changes := map[string]*string{api.DrainAnnotation: value}
	if *value == withdrawn {
		changes[api.DrainAnnotation] = nil
	}
	node, err := r.Self.Annotate(ctx, changes)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.unsent == value {
		r.sentAs = versionOf(node)
		if err := os.Remove(r.file()); err != nil && !errors.Is(err, fs.ErrNotExist) {
			r.Log.Warn("the next agent will repeat this request", "cause", err)
		}
		r.woken.Wake()
	}
	return nil
}

// AwaitNone returns once the Node is known to have no request, or false if ctx ends first. A value
// that cannot be read counts as a request.
func AwaitNone(ctx context.Context, self *node.Self) bool {
	self.Changed.Follow(ctx, func() bool {
		live, err := self.Live()
		if err != nil {
			return !errors.Is(err, node.ErrNoNode)
		}
		value, set := live.Annotations[api.DrainAnnotation]
		request, err := api.ParseRequest(value)
		return set && (request != nil || err != nil)
	})
	return ctx.Err() == nil
}
