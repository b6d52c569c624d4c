//go:build lab

package e2e

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/test/awsfake"
	"github.com/nodeagent/nodeagent/test/controller"
	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

// lane is a node that leaves again and again, with an app and an NLB of its own.
// Each has one replica and one target there, and the other on n1, which stays.
type lane struct {
	*stage
	way    way
	leaver *lab.Node
	app    string
	group  *awsfake.TargetGroup
	target awsfake.Target
}

// trial is the result of leaving once.
type trial struct {
	sent, failed      int
	toOff, afterFloor time.Duration
}

func newLane(aws *account, w way, leaver *lab.Node) *lane {
	port := uint16(webPort + leaver.Number)
	l := &lane{stage: aws.stage, way: w, leaver: leaver, app: "web-" + leaver.Name, target: aws.instance(leaver.Number).Target(port)}
	l.deploy(app{name: l.app, nodePorts: []int32{int32(port)}, edit: func(deployment *appsv1.Deployment) {
		l.spreadOverBothNodes(deployment)
		forgetClosedConnections(&deployment.Spec.Template.Spec)
	}})
	l.Kubectl("scale", "deployment", l.app, "--replicas=2")
	l.group = aws.AddTargetGroup(awsfake.TargetGroupOptions{Port: port, Traffic: healthChecks()})
	l.group.Seed(aws.instance(1).Target(port), l.target)
	ifLeaver := func(do func()) func(controller.Node) {
		return func(n controller.Node) {
			if n.Name == leaver.Name {
				do()
			}
		}
	}
	controller.FollowNodes(l.t, l.Clientset, controller.NodeOptions{
		Add:    ifLeaver(func() { l.group.Register(l.target) }),
		Remove: ifLeaver(func() { l.group.Deregister(l.target) }),
		Lag:    3 * time.Second,
		Resync: time.Minute,
	})
	return l
}

const timeWaitSysctl = "net.ipv4.tcp_max_tw_buckets"

// At a high rate the balancer's one address runs through its ports within a minute. A pod that
// remembers the last connection from a port then fails a few of the next, with no node leaving.
func forgetClosedConnections(pod *corev1.PodSpec) {
	pod.SecurityContext = &corev1.PodSecurityContext{Sysctls: []corev1.Sysctl{{Name: timeWaitSysctl, Value: "0"}}}
}

func (l *lane) spreadOverBothNodes(deployment *appsv1.Deployment) {
	both := corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{"n1", l.leaver.Name}}
	apart := corev1.PodAffinityTerm{TopologyKey: corev1.LabelHostname, LabelSelector: deployment.Spec.Selector}
	deployment.Spec.Template.Spec.Affinity = &corev1.Affinity{
		NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{both}}},
		}},
		PodAntiAffinity: &corev1.PodAntiAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{Weight: 100, PodAffinityTerm: apart}},
		},
	}
}

// leave is not valid if requests fail before the node has begun to.
func (l *lane) leave(c benchCase) (result trial, valid bool) {
	l.prepare(c)
	traffic := load.Start(load.Options{Addr: l.group.Addr().String(), Rate: c.rate, KeepAlive: c.kept})
	defer traffic.Stop()
	warmUp := 5 * time.Second
	if l.way.agent && c.rate == 1 && !c.kept {
		warmUp = 45 * time.Second // for the table to show so low a rate
	}
	if time.Sleep(warmUp); traffic.Counts().Failed > 0 {
		l.t.Errorf("%s: this machine does not hold the rate at rest: %s", c, traffic.Stop())
		return trial{}, false
	}

	began := time.Now()
	if l.way.before != nil {
		l.way.before(l, c)
	}
	l.leaver.Poweroff()
	off := l.leaver.WaitOff(6 * time.Minute)
	if l.way.waits {
		time.Sleep(aftermath)
	} else {
		time.Sleep(12 * time.Second) // by when the health checks have failed
	}

	requests := traffic.Stop()
	result = trial{sent: requests.Sent, failed: requests.Failed, toOff: off.Sub(began)}
	ending := ""
	if l.way.agent {
		drain := l.lastDrain(l.leaver)
		result.afterFloor = drain.Ended.Sub(l.floor(requests))
		ending = fmt.Sprintf("; %.1f s after the floor, %s; %s", result.afterFloor.Seconds(), drain.Summary(), stepOf(drain, "close").Text)
	}
	l.t.Logf("%s on %s: %s%s", c, l.leaver.Name, requests, ending)
	return result, true
}

// floor is when the last request ended that the node served or passed on.
func (l *lane) floor(requests load.Result) (last time.Time) {
	for _, r := range requests.Requests {
		if (r.Node == l.leaver.Name || r.Peer.String() == l.leaver.IP) && r.End.After(last) {
			last = r.End
		}
	}
	return last
}

// comeBack puts the node in service, with its replica.
func (l *lane) comeBack() {
	if l.leaver.IsOff() {
		l.leaver.Boot()
	}
	l.awaitAgents(l.leaver)
	if !l.way.agent { // which takes its own marks away
		l.patchNode(`{"metadata": {"labels": {"` + corev1.LabelNodeExcludeBalancers + `": null}}, "spec": {"unschedulable": null}}`)
	}
	l.slowly("the node to be open", func() error {
		n := l.node(l.leaver)
		_, excluded := n.Labels[corev1.LabelNodeExcludeBalancers]
		return unless(!excluded && !n.Spec.Unschedulable && len(n.Spec.Taints) == 0, "excluded: %t; %+v", excluded, n.Spec)
	})
	l.slowly("a Ready replica on each node", l.spreadReplicas)
	l.slowly("the target to be healthy", func() error {
		return unless(l.group.Health(l.target) == awsfake.Healthy, "it is %v", l.group.Health(l.target))
	})
	for _, n := range []*lab.Node{l.Node(1), l.leaver} {
		l.slowly("both replicas to serve through "+n.Name, func() error { return bothServe(fmt.Sprint(n.IP, ":", l.target.Port)) })
	}
}

func (l *lane) patchNode(patch string) {
	if _, err := l.Clientset.CoreV1().Nodes().Patch(l.t.Context(), l.leaver.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}); err != nil {
		l.t.Fatal(err)
	}
}

// prepare also empties the node's table, so that it shows only the trial's rate.
func (l *lane) prepare(c benchCase) {
	timeout := "null"
	if c.kept {
		timeout = strconv.Quote(c.deadline().String())
	}
	l.patchNode(`{"metadata": {"annotations": {"nodeagent/timeout": ` + timeout + `}}}`)
	for _, port := range []int{int(l.target.Port), backendPort} {
		_, _ = l.leaver.TryRun("conntrack", "-D", "-p", "tcp", "--dport", fmt.Sprint(port)) // it fails if there are none
	}
	l.group.SetTimes(c.lag, c.delay())
}

// slowly is eventually for a machine that other lanes are being measured on.
func (l *lane) slowly(what string, check func() error) {
	l.eventually(3*time.Minute, what+" for "+l.app, func() error {
		err := check()
		if err != nil {
			time.Sleep(500 * time.Millisecond)
		}
		return err
	})
}

// spreadReplicas deletes a pod that has ended or shares its node with the other.
func (l *lane) spreadReplicas() error {
	pods := slices.DeleteFunc(l.pods("app="+l.app), func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil })
	taken, ready := map[string]bool{}, 0
	for _, pod := range pods {
		if kube.IsFinished(&pod) || taken[pod.Spec.NodeName] && pod.Spec.NodeName != "" {
			err := l.Clientset.CoreV1().Pods(pod.Namespace).Delete(l.t.Context(), pod.Name, metav1.DeleteOptions{})
			return cmp.Or(err, fmt.Errorf("deleted %s", pod.Name))
		}
		if taken[pod.Spec.NodeName] = true; kube.IsReady(&pod) {
			ready++
		}
	}
	return unless(len(pods) == 2 && ready == 2, "%d of %d are Ready", ready, len(pods))
}

func bothServe(addr string) error {
	probe := load.Start(load.Options{Addr: addr, Rate: 100, SlowEvery: -1, Timeout: time.Second, Probe: true})
	time.Sleep(200 * time.Millisecond)
	result, nodes := probe.Stop(), map[string]bool{}
	for _, r := range result.Requests {
		nodes[r.Node] = true
	}
	return unless(result.Failed == 0 && len(nodes) == 2, "%s, on %v", result, nodes)
}
