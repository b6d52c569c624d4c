package agent

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/disconnect"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/pods"
	"github.com/nodeagent/nodeagent/internal/traffic"
)

// drainParts are the real parts of one drain. They change nothing until a step asks them to.
type drainParts struct {
	balancers *lbderegister.Set
	watcher   *traffic.Watcher
	entrances *traffic.Node
	mover     *pods.Mover
}

func (a *agent) newParts(ctx context.Context, notes *step.Notes, changed func(), newSet func(context.Context, lbderegister.Options) *lbderegister.Set) *drainParts {
	var listed step.Signal
	onListed := func() {
		listed.Wake()
		changed()
	}
	localPods := a.Client.Pods.Cache(ctx, kube.PodsOn(a.Node), onListed)
	services := kubeproxy.NewCatalog(ctx, a.Client, onListed).Services

	balancers := newSet(ctx, lbderegister.Options{
		Providers: a.providers.get,
		Subject: func(ctx context.Context) (lbderegister.Subject, error) {
			return a.subject(ctx, localPods, services, &listed)
		},
		Label:       a.self,
		LabelSettle: a.Config.Balancers.Settle,
		Journal:     a.journal,
		Notes:       notes,
		Log:         a.Log,
		Changed:     changed,
	})
	watcher := a.watchTraffic(ctx, notes, changed)
	entrances := &traffic.Node{Watcher: watcher, Services: services, Pods: localPods.Items, Cluster: kubeproxy.NewCluster(ctx, a.Client), HostPorts: a.Config.Traffic.HostPorts, Notes: notes}
	mover := pods.NewMover(ctx, pods.Options{
		Client:           a.Client,
		Node:             a.Node,
		Namespace:        a.Namespace,
		KubeletStopsPods: a.kubeletStopsPods,
		Pods:             localPods,
		Services:         services,
		Settings:         a.Config.Pods,
		UnknownSettle:    a.Config.Balancers.Settle,
		HealthyAfter:     a.Config.Balancers.HealthyAfter,
		Balancers:        balancers,
		Traffic:          watcher,
		Entrances:        entrances,
		HasVolumes:       a.hasVolumes,
		Choices:          a.podChoices,
		Warn:             a.events.WarnPod,
		Notes:            notes,
		Log:              a.Log,
		Changed:          changed,
	})
	return &drainParts{balancers: balancers, watcher: watcher, entrances: entrances, mover: mover}
}

func (a *agent) watchTraffic(ctx context.Context, notes *step.Notes, changed func()) *traffic.Watcher {
	return traffic.NewWatcher(ctx, traffic.Options{
		Meter:      disconnect.Closer{Meter: conntrack.NewMeter(a.Config.Traffic.IdleAfter)},
		Pacer:      a.pacer,
		QuietFloor: a.Config.Traffic.QuietFloor,
		CheckDataPlane: func(ctx context.Context) error {
			_, err := kubeproxy.Mode(ctx, a.Config.Traffic.KubeProxy)
			return err
		},
		Notes:   notes,
		Changed: changed,
	})
}

func (a *agent) hasVolumes() bool {
	self, err := a.self.Get()
	return err == nil && len(self.Status.VolumesAttached) > 0
}

// subjectPatience is short because the node can leave its balancers without the API server.
const subjectPatience = 5 * time.Second

func (a *agent) subject(ctx context.Context, localPods *kube.Cache[corev1.Pod], listServices func() (kubeproxy.Services, error), listed *step.Signal) (lbderegister.Subject, error) {
	ctx, cancel := context.WithTimeout(ctx, subjectPatience)
	defer cancel()
	for {
		woken := listed.Next()
		all, podsErr := localPods.Items()
		services, servicesErr := listServices()
		err := cmp.Or(podsErr, servicesErr)
		if err == nil || !step.Pause(ctx, woken, subjectPatience) {
			self, _ := a.self.Get()
			return subjectOf(self, all, services), err
		}
	}
}

func subjectOf(self *corev1.Node, localPods []*corev1.Pod, services kubeproxy.Services) lbderegister.Subject {
	var subject lbderegister.Subject
	if self != nil {
		subject.NodeAddrs = kube.NodeAddrs(self)
	}
	position := map[*kubeproxy.Service]int{}
	for _, pod := range localPods {
		if kube.IsFinished(pod) {
			continue
		}
		if !pod.Spec.HostNetwork {
			subject.PodAddrs = append(subject.PodAddrs, kube.PodAddrs(pod)...)
		}
		for _, service := range services.Selecting(pod.Namespace, pods.LabelsBefore(pod)) {
			if _, seen := position[service]; !seen {
				position[service] = len(subject.Services)
				subject.Services = append(subject.Services, lbderegister.Service{Namespace: service.Namespace, Name: service.Name, Annotations: service.Annotations})
			}
			if selecting := &subject.Services[position[service]]; !pod.Spec.HostNetwork {
				selecting.PodAddrs = append(selecting.PodAddrs, kube.PodAddrs(pod)...)
			}
		}
	}
	return subject
}
