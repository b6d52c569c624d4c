package pods

import (
	"context"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/kube"
)

const safeToEvictVolumes = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"

// dataVolume is the name of an emptyDir, the path of a hostPath, or neither.
type dataVolume struct{ emptyDir, hostPath string }

func (v dataVolume) exists() bool { return v != dataVolume{} }

func (v dataVolume) String() string {
	return onlyIf(v.emptyDir != "", "the emptyDir "+v.emptyDir) + onlyIf(v.hostPath != "", "the hostPath "+v.hostPath)
}

var (
	scratchDirs = []string{"tmp", "temp", "run", "cache", "log", "logs", "shm"}
	// systemDirs are the same on every node, and pods often mount them without readOnly.
	systemDirs = []string{"/dev/", "/proc/", "/sys/", "/lib/modules/", "/usr/share/", "/etc/localtime/", "/etc/timezone/", "/etc/ssl/", "/etc/pki/"}
	notFiles   = []corev1.HostPathType{corev1.HostPathSocket, corev1.HostPathCharDev, corev1.HostPathBlockDev}
)

// localData names a volume that outlasts a reboot, and that a pod on another node would not have.
func localData(pod *corev1.Pod) dataVolume {
	// A pod that is never restarted fails in the reboot, with or without its data.
	if pod.Annotations[safeToEvict] == "true" || pod.Spec.RestartPolicy == corev1.RestartPolicyNever || pod.Status.Phase == corev1.PodPending {
		return dataVolume{}
	}
	safe := strings.Split(strings.ReplaceAll(pod.Annotations[safeToEvictVolumes], " ", ""), ",")
	for _, volume := range pod.Spec.Volumes {
		switch dir, host := volume.EmptyDir, volume.HostPath; {
		case slices.Contains(safe, volume.Name) || !writesDataTo(pod, volume.Name):
		case dir != nil && dir.Medium == corev1.StorageMediumDefault:
			return dataVolume{emptyDir: volume.Name}
		case host != nil && !isScratch(host.Path) && !isSystem(host):
			return dataVolume{hostPath: host.Path}
		}
	}
	return dataVolume{}
}

func writesDataTo(pod *corev1.Pod, volume string) bool {
	return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		return !slices.Contains(meshSidecars, c.Name) && slices.ContainsFunc(c.VolumeMounts, func(mount corev1.VolumeMount) bool {
			return mount.Name == volume && !mount.ReadOnly && !isScratch(mount.MountPath) && !strings.HasPrefix(mount.MountPath, "/etc/")
		})
	})
}

func isScratch(dir string) bool {
	return slices.ContainsFunc(strings.Split(dir, "/"), func(part string) bool { return slices.Contains(scratchDirs, strings.TrimPrefix(part, ".")) })
}

func isSystem(host *corev1.HostPathVolumeSource) bool {
	return host.Type != nil && slices.Contains(notFiles, *host.Type) || path.Ext(host.Path) == ".sock" ||
		slices.ContainsFunc(systemDirs, func(dir string) bool { return strings.HasPrefix(path.Clean(host.Path)+"/", dir) })
}

// hasOnlyCopy reports local data in a workload's only replica. A StatefulSet's member counts as one
// for a hostPath, which it would not find again.
func (mv *move) hasOnlyCopy(ctx context.Context) (only bool, err error) {
	switch w, data := mv.workload, localData(mv.pod); {
	case w.statefulSet != nil && data.hostPath != "":
		return true, nil
	case !data.exists() || isDetached(mv.pod):
		return false, nil
	case w.selector != nil:
		return w.replicas() == 1, nil
	case w.owner == nil:
		return true, nil
	}
	only = true
	err = mv.Client.Pods.Each(ctx, kube.Query{Namespace: mv.pod.Namespace, Cached: true}, func(other *corev1.Pod) bool {
		owner := metav1.GetControllerOf(other)
		only = owner == nil || owner.UID != mv.workload.owner.UID || other.UID == mv.pod.UID || !kube.IsReady(other)
		return only
	})
	return only, err
}
