package pods

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
)

// claimsOf reads the claims that a pod mounts. An ephemeral volume's claim is the pod's own, and
// so never in a replacement's way.
func (m *Mover) claimsOf(ctx context.Context, pod *corev1.Pod, withEphemeral bool) ([]*corev1.PersistentVolumeClaim, error) {
	var claims []*corev1.PersistentVolumeClaim
	for _, volume := range pod.Spec.Volumes {
		name := pod.Name + "-" + volume.Name
		if volume.PersistentVolumeClaim != nil {
			name = volume.PersistentVolumeClaim.ClaimName
		} else if volume.Ephemeral == nil || !withEphemeral {
			continue
		}
		claim, err := m.Client.Claims.Get(ctx, pod.Namespace, name)
		if err == nil {
			claims = append(claims, claim)
		} else if !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	return claims, nil
}

func (mv *move) singleAttachClaim(ctx context.Context) (string, error) {
	claims, err := mv.claimsOf(ctx, mv.pod, false)
	for _, claim := range claims {
		if modes := claim.Spec.AccessModes; !slices.Contains(modes, corev1.ReadWriteMany) && !slices.Contains(modes, corev1.ReadOnlyMany) {
			return claim.Name, nil
		}
	}
	return "", err
}

// pinnedBy says why the pod can run on this node alone, and completes "as ...".
func (w *workload) pinnedBy(ctx context.Context, pod *corev1.Pod) (string, error) {
	if w.template != nil && w.template.Spec.NodeName == w.Node {
		return "its template names this node", nil
	}
	claims, err := w.claimsOf(ctx, pod, false)
	for _, claim := range claims {
		if claim.Spec.VolumeName == "" {
			continue
		}
		volume, err := w.Client.Volumes.Get(ctx, "", claim.Spec.VolumeName)
		if err != nil && !apierrors.IsNotFound(err) {
			return "", err
		}
		if err == nil && isNodeLocal(volume, w.Node) {
			return "its volume " + claim.Name + " is on this node", nil
		}
	}
	return "", err
}

func isNodeLocal(volume *corev1.PersistentVolume, node string) bool {
	affinity := volume.Spec.NodeAffinity
	if affinity == nil || affinity.Required == nil {
		return false
	}
	// CSI drivers for local disks name the node under keys of their own.
	namesOneNode := func(r corev1.NodeSelectorRequirement) bool {
		return r.Operator == corev1.NodeSelectorOpIn && len(r.Values) == 1 && (r.Values[0] == node || strings.HasSuffix(r.Key, "/hostname"))
	}
	terms := affinity.Required.NodeSelectorTerms
	return len(terms) == 1 && slices.ContainsFunc(slices.Concat(terms[0].MatchExpressions, terms[0].MatchFields), namesOneNode)
}

// volumeWait is the attachments that have yet to go, by name, with their volumes.
type volumeWait struct {
	attachments map[string]string
	due         step.Pace
}

// AwaitVolumes waits until the volumes of the pods that have left are detached. A machine that
// goes off with one attached keeps it from its next node for six minutes.
func (m *Mover) AwaitVolumes(ctx context.Context, _ step.Deadlines) step.Answer {
	wait := &m.volumes
	if wait.attachments == nil {
		if !m.HasVolumes() && !m.anyClaims() {
			return step.Done("none attached")
		}
		attachments, err := m.attachmentsToGo(ctx)
		if err != nil {
			return step.WaitingForAPI(err)
		}
		wait.attachments = attachments
	}
	due := wait.due.Due(time.Second)
	var volumes []string
	for name, volume := range wait.attachments {
		if due {
			if _, err := m.Client.VolumeAttachments.Get(ctx, "", name); apierrors.IsNotFound(err) {
				delete(wait.attachments, name)
				continue
			}
		}
		volumes = append(volumes, "the volume "+volume+" to detach")
	}
	if len(volumes) == 0 {
		return step.Done("")
	}
	slices.Sort(volumes)
	return step.Waiting(step.List(volumes))
}

func (m *Mover) anyClaims() bool {
	m.working.Lock()
	defer m.working.Unlock()
	for _, mv := range m.moves {
		if slices.ContainsFunc(mv.pod.Spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil || v.Ephemeral != nil }) {
			return true
		}
	}
	return false
}

func (m *Mover) attachmentsToGo(ctx context.Context) (map[string]string, error) {
	pods, err := m.Pods.Items()
	if err != nil {
		return nil, err
	}
	staying := map[string]bool{}
	for _, pod := range pods {
		if kube.IsFinished(pod) {
			continue
		}
		claims, err := m.claimsOf(ctx, pod, true)
		if err != nil {
			return nil, err
		}
		for _, claim := range claims {
			staying[claim.Spec.VolumeName] = true
		}
	}
	attachments := map[string]string{}
	err = m.Client.VolumeAttachments.Each(ctx, kube.Query{}, func(attachment *storagev1.VolumeAttachment) bool {
		if volume := attachment.Spec.Source.PersistentVolumeName; attachment.Spec.NodeName == m.Node && volume != nil && !staying[*volume] {
			attachments[attachment.Name] = *volume
		}
		return true
	})
	return attachments, err
}
