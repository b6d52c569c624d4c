package gcpfake

import (
	"context"
	"net/netip"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// Follow runs the group's controller for a Service of the default namespace, until the test ends.
// Unlike AWS's, it keeps pods that are not Ready, and on every change to the EndpointSlices it
// compares them with the live group, which undoes a Detach by anyone else.
func (g *Group) Follow(client kubernetes.Interface, service string) {
	api := client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault)
	var (
		store    cache.Store
		informer cache.Controller
	)
	sync := func(object any) {
		if slice, known := object.(*discoveryv1.EndpointSlice); !known || slice.Labels[discoveryv1.LabelServiceName] == service {
			g.sync(g.wanted(store, service))
		}
	}
	store, informer = cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{
			ListWithContextFunc:  func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return api.List(ctx, o) },
			WatchFuncWithContext: api.Watch,
		}, client),
		ObjectType: &discoveryv1.EndpointSlice{},
		Handler:    cache.ResourceEventHandlerFuncs{AddFunc: sync, DeleteFunc: sync, UpdateFunc: func(_, o any) { sync(o) }},
	})
	g.cloud.work.Go(func() { informer.RunWithContext(g.cloud.ctx) })
}

func (g *Group) wanted(store cache.Store, service string) map[netip.AddrPort]*Instance {
	c := g.cloud
	c.mu.Lock()
	defer c.mu.Unlock()
	wanted := map[netip.AddrPort]*Instance{}
	for _, object := range store.List() {
		slice := object.(*discoveryv1.EndpointSlice)
		if slice.Labels[discoveryv1.LabelServiceName] != service || len(slice.Ports) == 0 {
			continue
		}
		for _, e := range slice.Endpoints {
			host := slices.IndexFunc(c.instances, func(i *Instance) bool { return e.NodeName != nil && i.Name == *e.NodeName })
			if terminating := e.Conditions.Terminating; host >= 0 && (terminating == nil || !*terminating) {
				wanted[netip.AddrPortFrom(netip.MustParseAddr(e.Addresses[0]), uint16(*slice.Ports[0].Port))] = c.instances[host]
			}
		}
	}
	return wanted
}

func (g *Group) sync(wanted map[netip.AddrPort]*Instance) {
	attached := g.Attached()
	for addr := range attached {
		if wanted[addr] == nil {
			g.Detach(addr)
		}
	}
	for addr, instance := range wanted {
		if !attached[addr] {
			g.Attach(addr, instance)
		}
	}
}
