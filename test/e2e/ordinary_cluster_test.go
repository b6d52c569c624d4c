//go:build lab

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/test/controller"
	"github.com/nodeagent/nodeagent/test/haproxy"
	"github.com/nodeagent/nodeagent/test/lab"
)

const (
	ingressPort  = 80
	exporterPort = 9100
)

// ordinaryReplicas has the number of the node of each replica in testdata/ordinary.yaml.
// Node 1 runs something of every workload, and node 3 the clients.
var ordinaryReplicas = []struct {
	kind, name string
	on         []int
}{
	{"deployment", "shop", []int{1, 1, 2}},
	{"deployment", "api", []int{1, 2}},
	{"replicaset", "canary", []int{1}},
	{"statefulset", "queue", []int{1, 2}},
	{"deployment", "notes", []int{1}},
	{"statefulset", "orders", []int{1, 2}},
	{"deployment", "reports", []int{1, 2}},
	{"deployment", "caller", []int{3}},
	{"deployment", "pgbench", []int{3}},
}

var ordinaryDaemonSets = []string{"ingress", "resolver", "exporter"}

// ordinaryCluster is three nodes that run the workloads of testdata/ordinary.yaml, behind a HAProxy
// that follows the exclusion label late, and goes on checking by HTTP.
type ordinaryCluster struct {
	*stage
	// leaving runs something of every workload.
	leaving  *lab.Node
	balancer *haproxy.Balancer
}

// startOrdinary returns when every workload is Ready, and so is the agent, with default settings,
// unless this is a control.
func (s *stage) startOrdinary(options lab.Options) *ordinaryCluster {
	s.t.Helper()
	options.Nodes, options.Images = 3, []string{lab.NginxImage, lab.PostgresImage}
	s.start(options)
	checks := *healthChecks()
	checks.Check, checks.CheckAfterRemoval = "/healthz", true
	c := &ordinaryCluster{stage: s, leaving: s.Node(1), balancer: haproxy.Start(s.t, checks)}
	c.addLocalVolume("data-orders-0", s.Node(1))
	c.addLocalVolume("data-orders-1", s.Node(2))
	s.Apply(s.readFile("testdata/ordinary.yaml"))
	for _, n := range s.Nodes() {
		s.onlyOn(n.Number, func() { c.addReplicasOn(n) })
	}
	c.giveCanaryItsOwner()
	s.installAgent("", nil)
	c.awaitWorkloads()
	controller.FollowNodes(s.t, s.Clientset, controller.NodeOptions{
		Add:    func(n controller.Node) { c.balancer.Add(n.Addr(ingressPort)) },
		Remove: func(n controller.Node) { c.balancer.Remove(n.Addr(ingressPort)) },
		Lag:    lag,
	})
	return c
}

func (c *ordinaryCluster) addLocalVolume(claim string, n *lab.Node) {
	c.t.Helper()
	path := "/srv/" + claim
	n.Run("install", "-d", "-o", lab.PostgresUser, path)
	c.Apply(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %[1]s}, spec: {storageClassName: local,
		claimRef: {namespace: default, name: %[1]s}, capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: %s},
		nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%s]}]}]}}}}`,
		claim, path, n.Name))
}

// addReplicasOn needs the nodes before n to have their replicas, and all but n to be cordoned.
func (c *ordinaryCluster) addReplicasOn(n *lab.Node) {
	c.t.Helper()
	wanted, scale := map[string]int{}, map[int][]string{}
	for _, w := range ordinaryReplicas {
		if slices.Contains(w.on, n.Number) {
			replicas, _ := slices.BinarySearch(w.on, n.Number+1)
			wanted[w.name], scale[replicas] = replicas, append(scale[replicas], w.kind+"/"+w.name)
		}
	}
	for replicas, workloads := range scale {
		c.Kubectl(append([]string{"scale", fmt.Sprint("--replicas=", replicas)}, workloads...)...)
	}
	for name, replicas := range wanted {
		c.eventually(time.Minute, "the replicas of "+name+" to be scheduled", func() error {
			placed := slices.DeleteFunc(c.pods("app="+name), func(pod corev1.Pod) bool { return pod.Spec.NodeName == "" })
			return unless(len(placed) == replicas, "%d of %d are", len(placed), replicas)
		})
	}
}

func (c *ordinaryCluster) giveCanaryItsOwner() {
	c.t.Helper()
	c.Kubectl("wait", "--for=condition=Established", "crd/rollouts.lab.example")
	c.Apply("{apiVersion: lab.example/v1, kind: Rollout, metadata: {name: canary}}")
	uid := c.Kubectl("get", "rollouts.lab.example", "canary", "-o", "jsonpath={.metadata.uid}")
	c.Kubectl("patch", "replicaset", "canary", "--type=merge", "-p", fmt.Sprintf(`{"metadata": {"ownerReferences": [
		{"apiVersion": "lab.example/v1", "kind": "Rollout", "name": "canary", "uid": %q, "controller": true}]}}`, uid))
}

// awaitWorkloads waits until every workload has all its replicas Ready, and no other pod that runs.
func (c *ordinaryCluster) awaitWorkloads() {
	c.t.Helper()
	wanted := map[string]int{}
	for _, w := range ordinaryReplicas {
		wanted[w.name] = len(w.on)
	}
	for _, name := range ordinaryDaemonSets {
		wanted[name] = len(c.Nodes())
	}
	for name, replicas := range wanted {
		c.eventually(2*time.Minute, fmt.Sprintf("%d Ready pods of %s", replicas, name), func() error {
			pods := c.livePods(name)
			ready := slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool { return !kube.IsReady(&pod) })
			return unless(len(pods) == replicas && len(ready) == replicas, "%d of %d are Ready", len(ready), len(pods))
		})
	}
}

// livePods leaves out those that have ended, which kubelet's graceful shutdown leaves behind.
func (c *ordinaryCluster) livePods(app string) []corev1.Pod {
	c.t.Helper()
	return slices.DeleteFunc(c.pods("app="+app), func(pod corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
	})
}

// shell runs a script in a pod, or in one of a workload such as deployment/notes, and returns its output.
// It tries again while that fails, as a pod's status can be older than its node's boot.
func (c *ordinaryCluster) shell(target, script string) (output string) {
	c.t.Helper()
	c.eventually(time.Minute, "a command to succeed in "+target, func() (err error) {
		output, err = c.TryKubectl("exec", target, "--", "sh", "-c", script)
		return err
	})
	return strings.TrimSpace(output)
}

// bootAgain returns when the node that left is in service, and every workload is whole.
func (c *ordinaryCluster) bootAgain() {
	c.t.Helper()
	c.leaving.Boot()
	if c.control {
		c.Kubectl("uncordon", c.leaving.Name)
	} else {
		c.awaitNoMarks(c.leaving)
	}
	c.awaitWorkloads()
}
