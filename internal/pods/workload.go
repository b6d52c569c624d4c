package pods

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
)

// workload is the node's pods of one owner, and what is known of that owner.
type workload struct {
	*Mover
	namespace string
	owner     *metav1.OwnerReference
	moves     []*move

	loaded      bool
	deployment  *appsv1.Deployment
	replicaSet  *appsv1.ReplicaSet
	statefulSet *appsv1.StatefulSet
	job         *batchv1.Job
	template    *corev1.PodTemplateSpec
	selector    *metav1.LabelSelector
	// siblings is all the owner's pods, on every node.
	siblings             *kube.Cache[corev1.Pod]
	reloadDue, pinnedDue step.Pace

	replacement replacementWait
	// standbys is what hasStandbys found at its first look.
	standbys *bool
	// comebacks counts the pods that came to this node after another had been evicted.
	comebacks int
}

func (m *Mover) workloadOf(pod *corev1.Pod) *workload {
	owner, key := ownerOf(pod), string(pod.UID)
	if owner != nil {
		// In a rollout, the ReplicaSets of one Deployment differ only in this suffix.
		name := strings.TrimSuffix(owner.Name, "-"+LabelsBefore(pod)[appsv1.DefaultDeploymentUniqueLabelKey])
		key = pod.Namespace + "/" + owner.Kind + "/" + name
	}
	if m.workloads[key] == nil {
		m.workloads[key] = &workload{Mover: m, namespace: pod.Namespace, owner: owner}
	}
	return m.workloads[key]
}

// add keeps the pods in the order that they go: the highest ordinal first.
func (w *workload) add(mv *move) {
	w.moves = append(w.moves, mv)
	slices.SortFunc(w.moves, func(a, b *move) int {
		return cmp.Or(cmp.Compare(len(b.name), len(a.name)), cmp.Compare(b.name, a.name))
	})
}

// keepsComingBack is asked about each new pod. A controller that names the node pays no heed to the
// cordon, and evicting its pods would never end. One can also be a scheduler that heard of it late.
func (w *workload) keepsComingBack() bool {
	if slices.ContainsFunc(w.moves, func(mv *move) bool { return mv.isEvicted() }) {
		w.comebacks++
	}
	return w.comebacks > 1 || w.comebacks > 0 && w.template != nil && w.template.Spec.NodeName == w.Node
}

// load reads the owner, if it is of a kind that matters.
func (w *workload) load(ctx context.Context) (err error) {
	if w.loaded || w.owner == nil {
		return nil
	}
	switch w.owner.APIVersion + " " + w.owner.Kind {
	case "batch/v1 Job":
		if w.job, err = w.Client.Jobs.Get(ctx, w.namespace, w.owner.Name); err != nil {
			return err
		}
	case "apps/v1 StatefulSet":
		if w.statefulSet, err = w.Client.StatefulSets.Get(ctx, w.namespace, w.owner.Name); err != nil {
			return err
		}
		w.selector, w.template = w.statefulSet.Spec.Selector, &w.statefulSet.Spec.Template
	case "apps/v1 ReplicaSet":
		set, err := w.Client.ReplicaSets.Get(ctx, w.namespace, w.owner.Name)
		if err != nil {
			return err
		}
		selector, template := set.Spec.Selector, &set.Spec.Template
		if parent := metav1.GetControllerOf(set); parent != nil && parent.Kind == "Deployment" && parent.APIVersion == "apps/v1" {
			if w.deployment, err = w.Client.Deployments.Get(ctx, w.namespace, parent.Name); err != nil {
				return err
			}
			selector, template = w.deployment.Spec.Selector, &w.deployment.Spec.Template
		}
		w.replicaSet, w.selector, w.template = set, selector, template
	}
	w.loaded = true
	w.reloadDue.Due(reloadInterval)
	return nil
}

func (w *workload) watchSiblings() {
	if w.siblings == nil {
		query := w.siblingsQuery()
		query.Cached = w.statefulSet == nil // a member that only seems Ready would cost the quorum
		w.siblings = w.Client.Pods.Cache(w.ctx, query, w.Changed)
	}
}

func (w *workload) siblingsQuery() kube.Query {
	return kube.Query{Namespace: w.namespace, Labels: compile(w.selector).String()}
}

const reloadInterval = 2 * time.Second

// reload notices an autoscaler or a person changing the number of replicas.
// When it fails, the last reading serves.
func (w *workload) reload(ctx context.Context) {
	switch {
	case !w.reloadDue.Due(reloadInterval):
	case w.deployment != nil:
		refresh(ctx, w.Client.Deployments, &w.deployment, w.namespace, w.deployment.Name)
	case w.replicaSet != nil:
		refresh(ctx, w.Client.ReplicaSets, &w.replicaSet, w.namespace, w.replicaSet.Name)
	default:
		refresh(ctx, w.Client.StatefulSets, &w.statefulSet, w.namespace, w.statefulSet.Name)
	}
}

func refresh[T any](ctx context.Context, resource kube.Resource[T], object **T, namespace, name string) {
	if fresh, err := resource.Get(ctx, namespace, name); err == nil {
		*object = fresh
	}
}

func (mv *move) scaledToZero() bool {
	return mv.workload.selector != nil && mv.workload.replicas() == 0
}

func (w *workload) replicas() int {
	var replicas *int32
	switch {
	case w.deployment != nil:
		replicas = w.deployment.Spec.Replicas
	case w.replicaSet != nil:
		replicas = w.replicaSet.Spec.Replicas
	default:
		replicas = w.statefulSet.Spec.Replicas
	}
	if replicas == nil {
		return 1
	}
	return int(*replicas)
}

// readyElsewhere returns the Ready pods on other nodes that are not themselves being replaced.
// In an undo the node stays, so its own count too.
func (w *workload) readyElsewhere() ([]*corev1.Pod, error) {
	pods, err := w.siblings.Items()
	return w.onlyReadyElsewhere(pods), err
}

func (w *workload) onlyReadyElsewhere(pods []*corev1.Pod) []*corev1.Pod {
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		// This watch may trail that of the node's own pods.
		detachedHere := slices.ContainsFunc(w.moves, func(mv *move) bool { return mv.pod.UID == pod.UID && isDetached(mv.pod) })
		return pod.Spec.NodeName == w.Node && (!w.undoing || detachedHere) || !kube.IsReady(pod) || isDetached(pod)
	})
}
