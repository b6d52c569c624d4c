package lab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"
)

// KubeletDropInDir is a node's --config-dir. kubelet reads the *.conf files in it when it starts.
const KubeletDropInDir = "/etc/kubernetes/kubelet.conf.d"

// A Node is a machine of the cluster. Its disk outlasts a power-off; /run and its connection table do not.
// A method that returns no error fails the test instead.
type Node struct {
	Number     int    // from 1
	Name       string // n1, n2, ...
	IP         string
	IPv6       string // with DualStack
	ProxyMode  string // iptables on odd nodes, nftables on even ones
	ProviderID string

	cluster *Cluster
	machine atomic.Pointer[machine]
}

func (n *Node) dir() string  { return filepath.Join(clusterDir, n.Name) }
func (n *Node) disk() string { return filepath.Join(n.dir(), "root") }

// Run runs a command on the node, as root and with no shell, and returns its standard output.
func (n *Node) Run(cmd ...string) string {
	n.cluster.t.Helper()
	stdout, err := n.TryRun(cmd...)
	n.cluster.must(err)
	return stdout
}

// TryRun is Run for a command that may fail. The error holds its standard error.
func (n *Node) TryRun(cmd ...string) (string, error) {
	stdout, err := n.machine.Load().run(cmd)
	if err != nil {
		err = fmt.Errorf("on %s: %s: %w", n.Name, strings.Join(cmd, " "), err)
	}
	return stdout, err
}

// Poweroff runs `systemctl poweroff` and does not wait for the node to go off.
func (n *Node) Poweroff() {
	n.cluster.t.Helper()
	if n.IsOff() {
		n.cluster.t.Fatalf("%s is off already", n.Name)
	}
	if _, err := n.TryRun("systemctl", "poweroff"); err != nil {
		select { // a quick shutdown can take systemctl with it
		case <-n.machine.Load().off:
		case <-time.After(5 * time.Second):
			n.cluster.must(err)
		}
	}
}

// WaitOff waits until the node is off, and returns the moment when it went off.
// A node that is told to reboot goes off too, and stays off until Boot.
func (n *Node) WaitOff(timeout time.Duration) time.Time {
	n.cluster.t.Helper()
	m := n.machine.Load()
	select {
	case <-m.off:
	case <-time.After(timeout):
		if !m.isOff() {
			n.cluster.t.Fatalf("%s is still on after %s", n.Name, timeout)
		}
	}
	return m.offAt
}

// IsOff reports whether the node is off, and so answers nothing.
func (n *Node) IsOff() bool { return n.machine.Load().isOff() }

// CutPower ends the node at once: no process is warned, and no packet leaves.
func (n *Node) CutPower() { n.machine.Load().cutPower() }

// Boot starts a node that is off, and waits until it is Ready and kube-proxy has written its rules.
func (n *Node) Boot() {
	n.cluster.t.Helper()
	n.PowerOn()
	n.WaitReady()
}

// PowerOn is the first half of Boot, and does not wait.
func (n *Node) PowerOn() {
	n.cluster.t.Helper()
	if !n.IsOff() {
		n.cluster.t.Fatalf("%s is on already", n.Name)
	}
	n.cluster.must(n.powerOn())
}

// WaitReady is the second half of Boot.
func (n *Node) WaitReady() {
	n.cluster.t.Helper()
	n.cluster.must(n.waitReady())
}

func (n *Node) powerOn() error {
	m, err := startMachine(n)
	if err != nil {
		return fmt.Errorf("boot %s: %w", n.Name, err)
	}
	n.machine.Store(m)
	return nil
}

// ReadFile reads a file of the node, which may be off. It follows no absolute symbolic link, such as /var/run.
func (n *Node) ReadFile(path string) (content string, err error) {
	err = n.withRoot(func(root *os.Root) error {
		raw, err := root.ReadFile("./" + path)
		content = string(raw)
		return err
	})
	return content, err
}

// WriteFile writes an executable file on the node, which may be off, and makes the directories that it needs.
func (n *Node) WriteFile(path, content string) {
	n.cluster.t.Helper()
	n.cluster.must(n.withRoot(func(root *os.Root) error {
		return errors.Join(root.MkdirAll(filepath.Dir("./"+path), 0o755), root.WriteFile("./"+path, []byte(content), 0o755))
	}))
}

// withRoot opens the node's root directory, out of which no path can lead to the host's files.
func (n *Node) withRoot(use func(*os.Root) error) error {
	var root *os.Root
	err := n.machine.Load().withInit(func(proc string) (err error) {
		root, err = os.OpenRoot(proc + "/root")
		return err
	})
	if err != nil {
		if root, err = os.OpenRoot(n.disk()); err != nil {
			return err
		}
	}
	defer root.Close()
	return use(root)
}
