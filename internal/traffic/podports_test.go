package traffic

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
)

func podWith(hostNetwork bool, ports ...corev1.ContainerPort) *corev1.Pod {
	return &corev1.Pod{Spec: corev1.PodSpec{HostNetwork: hostNetwork, Containers: []corev1.Container{{Ports: ports}}}}
}

func TestAPodsPortLeadsOnlyToThatPod(t *testing.T) {
	scenario(t, func(r *rig) {
		edge := podWith(false, corev1.ContainerPort{ContainerPort: 8080, HostPort: 80}, corev1.ContainerPort{ContainerPort: 81},
			corev1.ContainerPort{ContainerPort: 82, HostPort: 82, HostIP: "127.0.0.1"})
		served, other := podWith(true), podWith(true)
		served.Labels = map[string]string{"app": "dns"}
		dns := []*kubeproxy.Service{{Selector: served.Labels, TargetPorts: []uint16{53}}}
		r.pods, r.services = []*corev1.Pod{edge, served, other}, dns
		r.wantEntrances(r.node.LeadingTo(edge, nil, r.removals()), "host port 80")
		r.wantEntrances(r.node.LeadingTo(served, dns, r.removals()), "host port 53")
		r.wantEntrances(r.node.LeadingTo(other, nil, r.removals()))
		r.pods = nil
		r.wantEntrances(leaving(r.node.allEntrances(r.removals())), "host port 53", "host port 80")
	})
}

func TestAPodsPortIsAnEntranceOnlyIfItIsUsed(t *testing.T) {
	checked := func(r *rig) {
		r.table = func(conntrack.Watch) conntrack.Summary { return conntrack.Summary{Checks: 5} }
	}
	noKubeProxy := func(r *rig) { r.dataPlaneErr = errors.New("no answer") }
	for name, c := range map[string]struct {
		hostNetwork bool
		prepare     func(*rig)
		took        float64
		problems    []ledger.Reason
	}{
		"unused":                     {prepare: func(*rig) {}},
		"unused on the last node":    {prepare: func(r *rig) { r.staying = []uint16{80} }, took: -0.25},
		"busy":                       {prepare: func(r *rig) { r.arrivals(busy, 0, 10, 0) }, took: 15},
		"only checked by a balancer": {prepare: checked, took: 120},
		"mapped by eBPF":             {prepare: noKubeProxy, took: 120, problems: []ledger.Reason{ledger.Unseen}},
		"on the host, beside eBPF":   {hostNetwork: true, prepare: noKubeProxy},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(r *rig) {
				r.services, r.pods = nil, []*corev1.Pod{podWith(c.hostNetwork, corev1.ContainerPort{ContainerPort: 80, HostPort: 80})}
				c.prepare(r)
				if r.wantDrainedAt(c.took); c.took > 0 {
					r.wantLedger(c.problems...)
				} else if entries, notes := r.node.Ledger(r.removals()), r.node.Notes.Lines(); len(entries)+len(notes) > 0 {
					r.t.Errorf("the ledger has %+v, and the notes %q", entries, notes)
				}
				if r.learned != (c.took > 0) {
					r.t.Errorf("the Nodes were listed: %t", r.learned)
				}
			})
		})
	}
}
