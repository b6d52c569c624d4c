package pods

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodeagent/nodeagent/internal/kube"
)

var errPodReplaced = errors.New("the pod is gone")

// write calls send, whose write must be on condition that the pod is still as given, and again with
// a fresh pod after a conflict. send returns the pod itself if there is nothing to write.
func (mv *move) write(ctx context.Context, send func(*corev1.Pod) (*corev1.Pod, error)) error {
	const attempts = 4
	for attempt, pod := 1, mv.pod; ; attempt++ {
		written, err := send(pod)
		if err == nil {
			if written != mv.pod {
				mv.Pods.Refresh(written)
				mv.pod = written
			}
			return nil
		}
		if !apierrors.IsConflict(err) || attempt == attempts {
			mv.maybePatched = mv.maybePatched || !isRefusal(err)
			return err
		}
		if pod, err = mv.Client.Pods.Get(ctx, mv.pod.Namespace, mv.pod.Name); err != nil {
			return err
		}
		if pod.UID != mv.pod.UID {
			return errPodReplaced
		}
	}
}

func newPatch(pod *corev1.Pod) kube.MetadataPatch {
	return kube.MetadataPatch{ResourceVersion: pod.ResourceVersion, Labels: map[string]*string{}, Annotations: map[string]*string{}}
}

// patch sends the change of labels that decide fills in, if any.
func (mv *move) patch(ctx context.Context, decide func(*corev1.Pod, *kube.MetadataPatch)) error {
	return mv.write(ctx, func(pod *corev1.Pod) (*corev1.Pod, error) {
		patch := newPatch(pod)
		if decide(pod, &patch); len(patch.Labels) == 0 {
			return pod, nil
		}
		return mv.Client.Pods.Patch(ctx, pod.Namespace, pod.Name, kube.Patch{Metadata: patch})
	})
}

// isRefusal reports an answer that asking again would not change, as from RBAC or a webhook.
func isRefusal(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}
