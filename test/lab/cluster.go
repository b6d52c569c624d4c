package lab

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// Options describe a cluster. The functions get a node's number, from 1, and may be nil.
type Options struct {
	Nodes        int    // default 2, at most 9
	KubeletExtra string // YAML fields that override kubelet's configuration on every node
	ProviderID   func(n int) string
	Labels       func(n int) map[string]string // such as topology.kubernetes.io/zone
	DualStack    bool
	OldSystemd   bool     // version 247, whose reboot and poweroff bypass logind
	Images       []string // NginxImage or PostgresImage, which take each node a moment to import
}

// A Cluster belongs to one test and ends with it. A method that returns no error fails that test instead.
type Cluster struct {
	Clientset  *kubernetes.Clientset // these three act as the administrator
	RESTConfig *rest.Config
	Kubeconfig string // a path

	t           testing.TB
	opts        Options
	certificate []byte
	daemons     []*exec.Cmd
	nodes       []*Node
}

// Start boots a new cluster, and returns when its nodes can run pods. One cluster runs at a time.
func Start(t testing.TB, opts Options) *Cluster {
	t.Helper()
	opts.Nodes = cmp.Or(opts.Nodes, 2)
	return start(t, opts)
}

// StartControlPlane boots a new cluster with no nodes.
func StartControlPlane(t testing.TB) *Cluster {
	t.Helper()
	return start(t, Options{})
}

func start(t testing.TB, opts Options) *Cluster {
	t.Helper()
	if os.Getenv(stageEnv) != stageTests {
		t.Fatal("this package's TestMain must call lab.Main")
	}
	if err := os.Mkdir(clusterDir, 0o755); err != nil {
		t.Fatalf("one cluster runs at a time, so give each its own subtest and do not call t.Parallel: %v", err)
	}
	c := &Cluster{t: t, opts: opts, Kubeconfig: clusterDir + "/admin.conf"}
	t.Cleanup(c.stop)
	for _, f := range families(opts.DualStack) {
		c.must(f.configure(bridge, 0))
	}
	c.must(shareImages(opts.Images))
	c.must(c.writeCredentials())
	c.must(c.connect())
	c.must(c.startAPIServer())
	for range opts.Nodes {
		c.powerOnNewNode()
	}
	c.must(c.startControllers())
	c.must(c.waitForNamespaces())
	for _, n := range c.nodes {
		c.admit(n)
	}
	return c
}

// Node returns node i, counting from 1.
func (c *Cluster) Node(i int) *Node {
	c.t.Helper()
	if i < 1 || i > len(c.nodes) {
		c.t.Fatalf("there is no node %d: the nodes are 1 to %d", i, len(c.nodes))
	}
	return c.nodes[i-1]
}

// Nodes returns all nodes, whether on or off.
func (c *Cluster) Nodes() []*Node { return slices.Clone(c.nodes) }

// AddNode boots one more node, and returns when it can run pods.
func (c *Cluster) AddNode() *Node {
	c.t.Helper()
	n := c.powerOnNewNode()
	c.admit(n)
	return n
}

func (c *Cluster) powerOnNewNode() *Node {
	c.t.Helper()
	number := len(c.nodes) + 1
	if number > maxNodes {
		c.t.Fatalf("the lab has addresses for %d nodes only", maxNodes)
	}
	n := &Node{Number: number, Name: fmt.Sprintf("n%d", number), IP: ipv4.node(number), ProxyMode: "iptables", cluster: c}
	if number%2 == 0 && !c.opts.OldSystemd { // whose nft is too old for kube-proxy
		n.ProxyMode = "nftables"
	}
	if c.opts.DualStack {
		n.IPv6 = ipv6.node(number)
	}
	if c.opts.ProviderID != nil {
		n.ProviderID = c.opts.ProviderID(number)
	}
	c.nodes = append(c.nodes, n)
	c.must(n.install())
	c.must(n.powerOn())
	return n
}

func (c *Cluster) admit(n *Node) {
	c.t.Helper()
	c.must(n.waitReady())
	if c.opts.Labels != nil {
		c.must(n.label(c.opts.Labels(n.Number)))
	}
}

// Kubectl runs kubectl as the administrator and returns its standard output.
func (c *Cluster) Kubectl(args ...string) string {
	c.t.Helper()
	stdout, err := c.TryKubectl(args...)
	c.must(err)
	return stdout
}

// TryKubectl is Kubectl for a command that may fail. The error holds its standard error.
func (c *Cluster) TryKubectl(args ...string) (string, error) { return c.kubectl("", args...) }

// Apply gives manifests to `kubectl apply`.
func (c *Cluster) Apply(yaml string) {
	c.t.Helper()
	_, err := c.kubectl(yaml, "apply", "-f", "-")
	c.must(err)
}

func (c *Cluster) kubectl(stdin string, args ...string) (string, error) {
	argv := []string{kubernetesProgram("kubectl"), "--kubeconfig=" + c.Kubeconfig, "--cache-dir=" + clusterDir + "/kubectl"}
	stdout, err := output(stdin, append(argv, args...)...)
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w", strings.Join(args, " "), err)
	}
	return stdout, err
}

func (c *Cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *Cluster) stop() {
	if c.t.Failed() || os.Getenv("NODEAGENT_LAB_KEEP_LOGS") != "" {
		c.keepLogs()
	}
	for _, n := range c.nodes {
		if n.machine.Load() != nil {
			n.CutPower()
		}
		_ = unmount(n.disk()) // if it stays mounted, the removal below says so
	}
	for _, daemon := range c.daemons {
		_ = daemon.Process.Kill()
		_ = daemon.Wait()
	}
	for _, path := range []string{clusterDir, requestedImagesDir, filepath.Join(sharedDir, apiReadyFile)} {
		if err := os.RemoveAll(path); err != nil {
			c.t.Errorf("clean up the cluster: %v", err)
		}
	}
}
