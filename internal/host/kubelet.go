package host

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// KubeletProblem says why kubelet's graceful shutdown has to go.
const KubeletProblem = "kubelet's graceful node shutdown is on, and stops pods on a power-off before their traffic has left"

const bothPeriods = "{shutdownGracePeriod: 0s, shutdownGracePeriodCriticalPods: 0s}"

// KubeletFix says in one line how to turn it off on the Node's platform. A nil Node gets kubeadm's way,
// which suits any kubelet whose file can be edited.
func KubeletFix(node *corev1.Node) string {
	if node == nil {
		node = new(corev1.Node)
	}
	info := node.Status.NodeInfo
	_, kops := node.Labels["kops.k8s.io/instancegroup"]
	switch {
	case strings.HasPrefix(info.OSImage, "Bottlerocket"):
		return `on Bottlerocket, set shutdown-grace-period and shutdown-grace-period-for-critical-pods to "0s" ` +
			"under [settings.kubernetes] in the user data, and replace the nodes"
	case kops:
		return "with kOps, set spec.kubelet to " + bothPeriods + " in `kops edit cluster`, " +
			"then run `kops update cluster --yes` and `kops rolling-update cluster --yes`"
	case strings.Contains(info.KubeletVersion, "-eks-"):
		return "on EKS, set spec.kubelet.config to " + bothPeriods + " in the NodeConfig of the user data, and replace the nodes"
	case strings.Contains(info.KubeletVersion, "-gke."):
		return "on GKE, put kubeletConfig: {shutdownGracePeriodSeconds: 0, shutdownGracePeriodCriticalPodsSeconds: 0} in a file and run " +
			"`gcloud container node-pools update POOL --cluster CLUSTER --system-config-from-file FILE`; only Spot pools take that setting"
	}
	return "set " + bothPeriods + " and remove shutdownGracePeriodByPodPriority in kubelet's configuration, then run `systemctl restart kubelet`; " +
		"with kubeadm, that is /var/lib/kubelet/config.yaml and, to outlast an upgrade, the ConfigMap kube-system/kubelet-config"
}
