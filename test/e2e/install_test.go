//go:build lab

package e2e

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/nodeagent/nodeagent/test/lab"
)

// No node has an image with this tag until the test imports one.
const packagedVersion = "1.2.3-rc1"

// startInstalled is the fault stage with another way to install the agent. TestFaultControl is its control.
func startInstalled(t *testing.T, install func(s *stage, settings string, env map[string]string)) *faultStage {
	s := &stage{t: t}
	s.installer = func(settings string, env map[string]string) { install(s, settings, env) }
	return s.forFaults(faultOptions{})
}

func (s *stage) importImage(path string) {
	s.t.Helper()
	for _, n := range s.Nodes() {
		n.WriteFile("/root/image.tar", s.readFile(path))
		n.Run("ctr", "-n", "k8s.io", "images", "import", "/root/image.tar")
	}
}

// wantPoweroffDrained powers off the first node. agentLog is called once it is off.
func (s *faultStage) wantPoweroffDrained(agentLog func(*lab.Node) string, texts ...string) {
	s.t.Helper()
	n := s.Node(1)
	s.powerOff(n, s.timeout)
	wantNoLoss(s.t, s.traffic.Stop())
	log := agentLog(n)
	wantNothingRefused(s.t, log)
	for _, text := range append(texts, "evicted a pod", drainedCleanly) {
		if !strings.Contains(log, text) {
			s.t.Errorf("the agent did not log %q:\n%s", text, log)
		}
	}
}

// It builds for this machine alone, unless NODEAGENT_ARCHES names more, as in "arm64 amd64".
func TestInstallFromPackages(t *testing.T) {
	dist := t.TempDir()
	runIn(t, "../..", "make", "dist", "DIST="+dist, "VERSION=v"+packagedVersion, "ARCHES="+cmp.Or(os.Getenv("NODEAGENT_ARCHES"), runtime.GOARCH))
	dist = filepath.Join(dist, packagedVersion)
	prefix := filepath.Join(dist, "nodeagent_"+packagedVersion+"_")
	chart := filepath.Join(dist, "nodeagent-"+packagedVersion+".tgz")

	t.Run("archive", func(t *testing.T) {
		files, _ := os.ReadDir(dist)
		if checked := strings.Count(runIn(t, dist, "sha256sum", "--check", "SHA256SUMS"), "\n"); checked != len(files)-1 {
			t.Errorf("%d of %v have a checksum", checked, files)
		}
		dir := t.TempDir()
		runIn(t, dir, "tar", "-xzf", prefix+"linux_"+runtime.GOARCH+".tar.gz")
		if got := runIn(t, dir, filepath.Join(dir, "kubectl-nodeagent"), "version"); !strings.Contains(got, " "+packagedVersion) {
			t.Errorf("the plug-in's version is %q", got)
		}
	})
	t.Run("chart", func(t *testing.T) {
		s := startInstalled(t, func(s *stage, settings string, env map[string]string) {
			s.importImage(prefix + "image.tar")
			s.installChart(chart, settings, env, "admissionPolicy.evictions=true")
		})
		s.wantPoweroffDrained(s.agentLog, "version="+packagedVersion)
	})
	t.Run("deb", func(t *testing.T) {
		s := startInstalled(t, func(s *stage, settings string, env map[string]string) {
			s.helm("install", "nodeagent", chart, "--namespace=kube-system", "--set=hostMode=true,daemonSet=false")
			for _, n := range s.Nodes() {
				n.WriteFile("/root/nodeagent.deb", s.readFile(prefix+runtime.GOARCH+".deb"))
				n.Run("dpkg", "--install", "/root/nodeagent.deb")
				s.configureHost(n, settings, env)
				n.Run("systemctl", "enable", "--now", "nodeagent")
			}
		})
		s.wantDebUpdatedAndRemoved(s.Node(2))
		s.wantPoweroffDrained(func(n *lab.Node) string { return n.Journal("-u", "nodeagent") }, "version="+packagedVersion)
	})
}

// configureHost lets impersonation stand in for the node's own certificate.
func (s *stage) configureHost(n *lab.Node, settings string, env map[string]string) {
	s.t.Helper()
	kubeconfig, err := clientcmd.LoadFromFile(s.Kubeconfig)
	if err != nil {
		s.t.Fatal(err)
	}
	for _, user := range kubeconfig.AuthInfos {
		user.Impersonate, user.ImpersonateGroups = "nodeagent:"+n.Name, []string{"nodeagent"}
	}
	text, err := clientcmd.Write(*kubeconfig)
	if err != nil {
		s.t.Fatal(err)
	}
	var variables strings.Builder
	for name, value := range env {
		fmt.Fprintf(&variables, "%s=%s\n", name, value)
	}
	n.WriteFile("/etc/nodeagent/kubeconfig", string(text))
	n.WriteFile("/etc/nodeagent/env", variables.String())
	n.WriteFile("/etc/nodeagent/config.yaml", settings)
}

func (s *stage) wantDebUpdatedAndRemoved(n *lab.Node) {
	s.t.Helper()
	processes := func() []string {
		return strings.Fields(n.Run("systemctl", "show", "--value", "--property=MainPID", "nodeagent", "nodeagent-keeper"))
	}
	before := processes()
	n.Run("dpkg", "--install", "/root/nodeagent.deb")
	s.awaitAgents(n)
	if after := processes(); after[0] == before[0] || after[1] == before[1] {
		s.t.Errorf("an update left the processes %v as %v", before, after)
	}

	n.Run("dpkg", "--remove", "nodeagent")
	left := n.Run("find", "/run", "/var/lib", "/usr/bin", "-maxdepth", "1", "-name", "*nodeagent*") +
		n.Run("find", "/etc/systemd", "/run/systemd", "-name", "*nodeagent*.conf", "-o", "-path", "/etc/*nodeagent*") +
		n.Run("systemd-inhibit", "--list", "--no-legend") +
		s.Kubectl("get", "node", n.Name, "-o", "jsonpath={.status.conditions[*].type}")
	if strings.Contains(left, "nodeagent") || strings.Contains(left, "ShutdownProtected") {
		s.t.Errorf("the removal left some of: %s", left)
	}
}

// It follows docs/install.md, with what has been committed.
func TestInstallFromAClone(t *testing.T) {
	const image = "registry.example/nodeagent:1"
	checkout, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	clone := t.TempDir()
	runIn(t, "", "git", "clone", "--quiet", "--depth=1", "file://"+checkout, clone)
	runIn(t, clone, "make", "image", "IMAGE="+image)
	s := startInstalled(t, func(s *stage, settings string, env map[string]string) {
		s.importImage(filepath.Join(clone, "dist/nodeagent.tar"))
		s.applyManifest(runIn(t, clone, "sed", "s|nodeagent:latest|"+image+"|", "deploy/daemonset.yaml"), settings, env)
	})
	s.wantPoweroffDrained(s.agentLog)
}

// The lab has no SELinux. This shows only that the agent can do without being privileged.
func TestInstallWithBottlerocketsSettings(t *testing.T) {
	s := startInstalled(t, func(s *stage, settings string, env map[string]string) {
		for _, n := range s.Nodes() { // both belong to the node's network namespace
			n.Run("sysctl", "net.netfilter.nf_conntrack_acct=1", "net.netfilter.nf_conntrack_timestamp=1")
		}
		s.installChart(chartDir, settings, env, "bottlerocket=true")
	})
	s.wantPoweroffDrained(s.agentLog)
}
