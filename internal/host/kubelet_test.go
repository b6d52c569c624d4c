package host

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestFixSuitsThePlatform(t *testing.T) {
	for want, c := range map[string]struct{ version, image, label string }{
		"NodeConfig":          {"v1.34.1-eks-113cf36", "Amazon Linux 2023.9", ""},
		"settings.kubernetes": {"v1.34.1-eks-113cf36", "Bottlerocket OS 1.49.0 (aws-k8s-1.34)", ""},
		"kops edit":           {"v1.34.1", "Ubuntu 24.04", "kops.k8s.io/instancegroup"},
		"gcloud":              {"v1.35.0-gke.1171000", "Container-Optimized OS from Google", ""},
		"kubeadm":             {"v1.34.1", "Debian GNU/Linux 13", ""},
	} {
		node := new(corev1.Node)
		node.Labels = map[string]string{c.label: "nodes"}
		node.Status.NodeInfo = corev1.NodeSystemInfo{KubeletVersion: c.version, OSImage: c.image}
		if got := KubeletFix(node); !strings.Contains(got, want) {
			t.Errorf("%v: got %q, want %q in it", c, got, want)
		}
	}
	if got := KubeletFix(nil); !strings.Contains(got, "kubeadm") {
		t.Errorf("with no Node: got %q", got)
	}
}
