//go:build lab

package e2e

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

const labProbePort = "30080"

// labProbeManifest puts a backend and a shell on every node.
const labProbeManifest = `
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: probe}
spec:
  selector: {matchLabels: {app: probe}}
  template:
    metadata: {labels: {app: probe}}
    spec:
      containers:
      - name: backend
        image: ` + lab.BackendImage + `
        env: [{name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
      - {name: shell, image: "` + lab.BusyboxImage + `"}
---
apiVersion: v1
kind: Service
metadata: {name: probe}
spec:
  type: NodePort
  ipFamilyPolicy: PreferDualStack
  selector: {app: probe}
  ports: [{port: 8080, nodePort: ` + labProbePort + `}]
`

func TestLabNodeGoesSilentAndComesBack(t *testing.T) {
	began := time.Now()
	c := lab.Start(t, lab.Options{})
	t.Logf("the cluster was up after %s", time.Since(began).Round(time.Millisecond))
	c.Apply(labProbeManifest)
	for i, mode := range []string{"iptables", "nftables"} {
		n := c.Node(i + 1)
		labProbeReaches(t, n.IP, "n1", "n2")
		if got := n.Run("busybox", "wget", "-qO-", "http://127.0.0.1:10249/proxyMode"); got != mode {
			t.Errorf("kube-proxy on %s is in mode %q, want %q", n.Name, got, mode)
		}
	}

	n := c.Node(1)
	const bootID = "/proc/sys/kernel/random/boot_id"
	firstBoot := n.Run("cat", bootID)
	kept := map[string]bool{"/etc/mark": true, "/var/lib/mark": true, "/run/mark": false}
	for path := range kept {
		n.WriteFile(path, "mark")
		n.Run("test", "-s", path)
	}

	began = time.Now()
	n.Poweroff()
	t.Logf("the node was off after %s", n.WaitOff(time.Minute).Sub(began).Round(time.Millisecond))
	if r := labProbe(n.IP); len(r.Failures[load.Timeout])+len(r.Failures[load.Unreachable]) != r.Sent {
		t.Errorf("a node that is off must answer nothing, but %s", r)
	}
	if _, err := n.TryRun("true"); err == nil {
		t.Error("a command ran on a node that is off")
	}
	if log := n.PodLog("default", "probe-", "backend"); !strings.Contains(log, "listening") {
		t.Errorf("the pod's log is %q", log)
	}
	if log := n.Journal("-u", "systemd-logind"); !strings.Contains(log, "powering down") {
		t.Errorf("the power-off did not go through logind:\n%s", log)
	}

	began = time.Now()
	n.Boot()
	t.Logf("the node was back after %s", time.Since(began).Round(time.Millisecond))
	labProbeReaches(t, n.IP, "n1", "n2")
	if n.Run("cat", bootID) == firstBoot {
		t.Error("the boot ID did not change")
	}
	for path, want := range kept {
		if _, err := n.ReadFile(path); (err == nil) != want {
			t.Errorf("%s should outlast a reboot: %t; reading it gave %v", path, want, err)
		}
	}
}

func TestLabOptionsAndPodAccess(t *testing.T) {
	c := lab.Start(t, lab.Options{
		Nodes:        1,
		DualStack:    true,
		KubeletExtra: "maxPods: 42",
		ProviderID:   func(n int) string { return fmt.Sprintf("lab://%d", n) },
		Labels:       func(n int) map[string]string { return map[string]string{"rack": fmt.Sprint("r", n)} },
	})
	c.Apply(labProbeManifest)
	added := c.AddNode()
	got := c.Kubectl("get", "node", added.Name, "-o", "jsonpath={.spec.providerID} {.metadata.labels.rack} {.status.capacity.pods}")
	if want := "lab://2 r2 42"; got != want {
		t.Errorf("the added node has %q, want %q", got, want)
	}
	for _, n := range c.Nodes() {
		labProbeReaches(t, n.IPv6, "n1", "n2")
	}

	c.Kubectl("rollout", "status", "daemonset/probe", "--timeout=1m")
	if log := c.Kubectl("logs", "daemonset/probe", "-c", "backend"); !strings.Contains(log, "listening") {
		t.Errorf("kubectl logs gave %q", log)
	}
	token := c.Kubectl("exec", "daemonset/probe", "-c", "shell", "--", "sh", "-ec",
		"nc -w 5 $KUBERNETES_SERVICE_HOST $KUBERNETES_SERVICE_PORT -e true; cat /var/run/secrets/kubernetes.io/serviceaccount/token")
	if user := c.Kubectl("auth", "whoami", "--token", token); !strings.Contains(user, "system:serviceaccount:default:default") {
		t.Errorf("a pod's token belongs to %s", user)
	}

	// Its own settings are a node's to change; the machine's are not.
	added.Run("test", "-w", "/proc/sys/net/ipv4/ip_forward")
	if _, err := added.TryRun("test", "-w", "/proc/sys/vm/swappiness"); err == nil {
		t.Error("a node can write the machine's kernel settings")
	}

	idle, err := load.Idle(net.JoinHostPort(added.IP, labProbePort), 10)
	if err != nil {
		t.Fatal(err)
	}
	added.CutPower()
	if r := labProbe(added.IP); r.Failed != r.Sent {
		t.Errorf("after a power cut only %s", r)
	}
	for _, client := range idle {
		if client.Close(); client.State().Cause != "" {
			t.Errorf("a power cut must send nothing, but a client saw %q", client.State().Cause)
		}
	}
}

func labProbe(ip string) load.Result {
	g := load.Start(load.Options{Addr: net.JoinHostPort(ip, labProbePort), SlowEvery: -1, Timeout: time.Second, Probe: true})
	time.Sleep(300 * time.Millisecond)
	return g.Stop()
}

// labProbeReaches waits until the NodePort at ip loses no request, and leads to a pod on each of the nodes.
func labProbeReaches(t *testing.T, ip string, nodes ...string) {
	t.Helper()
	lab.Eventually(t, time.Minute, "the NodePort at "+ip, func() error {
		result := labProbe(ip)
		if result.Failed > 0 {
			return errors.New(result.String())
		}
		answered := map[string]bool{}
		for _, r := range result.Requests {
			answered[r.Node] = true
		}
		for _, node := range nodes {
			if !answered[node] {
				return fmt.Errorf("no answer came from %s", node)
			}
		}
		return nil
	})
}
