// Package neg is the provider for Google Cloud's network endpoint groups.
//
// It only reads. The controller that owns a group attaches again whatever is still in the Service
// each time the Service's endpoints change, which in a drain they do all the time. A pod that was
// detached directly could fall quiet, be stopped, and then get traffic again.
package neg

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nodeagent/nodeagent/internal/cloud/gcp/gcpclient"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

const (
	providerName = "neg"
	// settle is three times the longest lag that users report. Google promises none.
	settle = time.Minute
	// groupsAtOnce bounds the calls of a search, along with the number of zones.
	groupsAtOnce = 4

	fallback = "going on by the connection table"
)

var errReadOnly = errors.New("only its controller changes a network endpoint group")

// Provider implements lbderegister.Provider.
type Provider struct{ client *gcpclient.Client }

// New makes no call.
func New(client *gcpclient.Client) *Provider { return &Provider{client} }

// Name implements lbderegister.Provider.
func (*Provider) Name() string { return providerName }

// Find reads the groups that the subject's Services name.
//
// A denial or a bad annotation gives an empty group with a warning. An error would cast doubt on
// every pod of the node, while the annotation already tells the drain which pods to be careful of.
func (p *Provider) Find(ctx context.Context, subject lbderegister.Subject, found func(lbderegister.Group)) error {
	var (
		reads errgroup.Group
		mu    sync.Mutex // for found
	)
	reads.SetLimit(groupsAtOnce)
	report := func(group lbderegister.Group) {
		mu.Lock()
		defer mu.Unlock()
		group.Settle, group.ControllerOnly = settle, true
		found(group)
	}
	for _, service := range subject.Services {
		annotation := service.Annotations[kubeproxy.NEGAnnotation]
		if annotation == "" {
			continue
		}
		locations, err := parseStatus(annotation)
		if err != nil {
			key := service.Namespace + "/" + service.Name
			report(lbderegister.Group{
				GroupRef: lbderegister.GroupRef{Provider: providerName, ID: key, Name: "the endpoint groups of " + key},
				Warnings: []string{fmt.Sprintf("%s for the Service %s, whose annotation %s is ignored: %v", fallback, key, kubeproxy.NEGAnnotation, err)},
			})
		}
		for _, l := range locations {
			reads.Go(func() error { return p.read(ctx, l.ref(), subject, report) })
		}
	}
	return reads.Wait()
}

func (p *Provider) read(ctx context.Context, ref lbderegister.GroupRef, subject lbderegister.Subject, report func(lbderegister.Group)) error {
	members, err := p.Members(ctx, ref)
	if errors.Is(err, gcpclient.ErrDenied) {
		report(lbderegister.Group{GroupRef: ref, Warnings: []string{fmt.Sprintf(
			"%s for %s: %v: the node needs the permission compute.networkEndpointGroups.get and the scope compute.readonly", fallback, ref.Name, err)}})
		return nil
	}
	if slices.ContainsFunc(members, func(m lbderegister.Member) bool { return slices.Contains(subject.PodAddrs, m.Addr) }) {
		report(lbderegister.Group{GroupRef: ref, Members: members})
	}
	return err
}

// FindNew has nothing to add: the annotations name every group.
func (*Provider) FindNew(context.Context, lbderegister.Subject, func(lbderegister.Group)) error {
	return nil
}

// Members reads all the zones or none, as a pod that is missing from a reading counts as removed.
func (p *Provider) Members(ctx context.Context, ref lbderegister.GroupRef) ([]lbderegister.Member, error) {
	l := locate(ref)
	byZone := make([][]lbderegister.Member, len(l.zones))
	reads, ctx := errgroup.WithContext(ctx)
	for i, zone := range l.zones {
		reads.Go(func() error {
			endpoints, err := p.client.Endpoints(ctx, zone, l.name)
			for _, e := range endpoints {
				target := lbderegister.Target{ID: e.Addr.String(), Addr: e.Addr, Port: e.Port}
				byZone[i] = append(byZone[i], lbderegister.Member{Target: target, State: stateOf(e.Healths), Zone: zone})
			}
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	return slices.Concat(byZone...), nil
}

// stateOf takes the worst verdict of the backend services that have not let go of the endpoint.
func stateOf(healths []string) lbderegister.State {
	using := slices.DeleteFunc(slices.Clone(healths), func(h string) bool { return h == "DRAINING" })
	switch {
	case len(healths) == 0:
		return lbderegister.Starting
	case len(using) == 0:
		return lbderegister.Leaving
	case slices.Contains(using, "UNHEALTHY"):
		return lbderegister.Unhealthy
	case slices.ContainsFunc(using, func(h string) bool { return h != "HEALTHY" }):
		return lbderegister.Starting
	}
	return lbderegister.Healthy
}

// Remove is never called, as every group is ControllerOnly.
func (*Provider) Remove(context.Context, lbderegister.GroupRef, []lbderegister.Target) error {
	return errReadOnly
}

// Restore is never called, as nothing is removed.
func (*Provider) Restore(context.Context, lbderegister.GroupRef, []lbderegister.Target) error {
	return errReadOnly
}
