package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/util/uuid"
)

// maskedUnits would change the real machine's kernel, or reach for the network.
var maskedUnits = []string{
	"systemd-sysctl.service", "systemd-modules-load.service", "systemd-binfmt.service", "systemd-pstore.service",
	"systemd-random-seed.service", "console-getty.service", "getty.target", "proc-sys-fs-binfmt_misc.automount",
	"sys-kernel-config.mount", "sys-kernel-debug.mount", "sys-kernel-tracing.mount",
	"apt-daily.timer", "apt-daily-upgrade.timer", "fstrim.timer",
}

const containerdConfig = `version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = %q
  restrict_oom_score_adj = true
  disable_apparmor = true
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "/usr/lib/cni"
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
    runtime_type = "io.containerd.runc.v2"
    options = {SystemdCgroup = %t}
`

const cniConfig = `{"cniVersion": "0.4.0", "name": "lab", "plugins": [
  {"type": "ptp", "ipam": {"type": "host-local", "dataDir": "/run/cni", "ranges": [%s], "routes": [%s]}},
  {"type": "portmap", "capabilities": {"portMappings": true}}]}
`

const kubeletHeader = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"

const kubeletConfig = kubeletHeader + `cgroupDriver: %s
providerID: %q
failSwapOn: false
oomScoreAdj: 0
featureGates: {KubeletInUserNamespace: true}
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
evictionHard: {nodefs.available: 0%%, imagefs.available: 0%%}
imageGCHighThresholdPercent: 100
`

// firstBootUnit imports the images before any pod can ask for them. It then waits for the API server,
// which starts beside the nodes: a client that finds it absent backs off for seconds.
const firstBootUnit = `[Unit]
After=containerd.service
ConditionPathExists=!/var/lib/lab-first-boot
[Service]
Type=oneshot
ExecStart=sh -ec 'for image in $$(find /opt/lab/images -type f); do ctr -n k8s.io images import $$image; done'
ExecStart=sh -c 'until [ -e /opt/lab/` + apiReadyFile + ` ]; do sleep 0.05; done'
ExecStart=touch /var/lib/lab-first-boot
`

const daemonUnit = `[Unit]
After=containerd.service dbus.service systemd-logind.service lab-first-boot.service
[Service]
ExecStart=/opt/lab/bin/%s
Restart=always
RestartSec=1
`

// install makes the node's disk and writes its configuration.
func (n *Node) install() error {
	lower := rootFS()
	if n.cluster.opts.OldSystemd {
		lower = oldRootFS()
	}
	if err := mountDisk(n.dir(), lower); err != nil {
		return err
	}
	if err := os.Remove(filepath.Join(n.disk(), "etc/resolv.conf")); err != nil && !os.IsNotExist(err) {
		return err // it is a copy of the host's, and may be a link
	}
	if err := writeFiles(n.disk(), n.configFiles()); err != nil {
		return err
	}
	links := map[string]string{}
	for _, unit := range maskedUnits {
		links[unit] = "/dev/null"
	}
	for _, unit := range []string{"lab-first-boot.service", "kubelet.service", "kube-proxy.service"} {
		links["multi-user.target.wants/"+unit] = "../" + unit
	}
	for name, target := range links {
		if err := os.Symlink(target, filepath.Join(n.disk(), "etc/systemd/system", name)); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) configFiles() map[string]string {
	opts := n.cluster.opts
	var addresses, allPods, ranges, routes []string
	for _, f := range families(opts.DualStack) {
		addresses = append(addresses, f.node(n.Number))
		allPods = append(allPods, f.allPods)
		ranges = append(ranges, fmt.Sprintf(`[{"subnet": %q}]`, f.pods(n.Number)))
		routes = append(routes, fmt.Sprintf(`{"dst": %q}`, f.everywhere))
	}
	driver := "cgroupfs"
	if unifiedCgroups() {
		driver = "systemd" // under v2, systemd owns the tree
	}
	return map[string]string{
		"etc/hostname":                     n.Name + "\n",
		"etc/hosts":                        fmt.Sprintf("127.0.0.1 localhost\n%s %s\n", n.IP, n.Name),
		"etc/resolv.conf":                  "",
		"etc/machine-id":                   strings.ReplaceAll(string(uuid.NewUUID()), "-", "") + "\n",
		"etc/containerd/config.toml":       fmt.Sprintf(containerdConfig, BusyboxImage, driver == "systemd"),
		"etc/cni/net.d/10-lab.conflist":    fmt.Sprintf(cniConfig, strings.Join(ranges, ","), strings.Join(routes, ",")),
		"etc/kubernetes/kubelet.conf":      n.cluster.kubeconfigFor(n.Name),
		"etc/kubernetes/proxy.conf":        n.cluster.kubeconfigFor("proxy"),
		"etc/kubernetes/kubelet.yaml":      fmt.Sprintf(kubeletConfig, driver, n.ProviderID),
		KubeletDropInDir + "/10-test.conf": kubeletHeader + opts.KubeletExtra + "\n",

		"etc/systemd/system/lab-first-boot.service": firstBootUnit,
		"etc/systemd/system/kubelet.service": fmt.Sprintf(daemonUnit, "kubelet --config /etc/kubernetes/kubelet.yaml"+
			" --config-dir "+KubeletDropInDir+" --kubeconfig /etc/kubernetes/kubelet.conf --node-ip "+strings.Join(addresses, ",")),
		"etc/systemd/system/kube-proxy.service": fmt.Sprintf(daemonUnit, "kube-proxy --kubeconfig /etc/kubernetes/proxy.conf"+
			" --proxy-mode "+n.ProxyMode+" --cluster-cidr "+strings.Join(allPods, ",")+" --oom-score-adj=0 --conntrack-max-per-core=0"),
	}
}
