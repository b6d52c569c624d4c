package agentcheck

import (
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/node"
)

func TestJudge(t *testing.T) {
	var nobody netip.Addr
	nodeAddr := netip.MustParseAddr("10.0.0.1")
	plain := &corev1.Node{Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Address: nodeAddr.String()}}}}
	labelled := plain.DeepCopy()
	labelled.Labels = map[string]string{corev1.LabelNodeExcludeBalancers: "true"}
	excluded := labelled.DeepCopy()
	excluded.Annotations = map[string]string{node.ExcludedAnnotation: ""}

	running := &corev1.Pod{Status: corev1.PodStatus{PodIPs: []corev1.PodIP{{IP: podAddr.String()}}}}
	terminating, finished := running.DeepCopy(), running.DeepCopy()
	terminating.DeletionTimestamp, finished.Status.Phase = new(metav1.Now()), corev1.PodSucceeded
	pods := func(pods ...*corev1.Pod) []*corev1.Pod { return pods }
	all := func(netip.Addr) bool { return true }

	for name, c := range map[string]struct {
		world World
		addr  netip.Addr
		want  Verdict
	}{
		"a node that has not been read":    {World{}, nobody, Unknown},
		"a node in service":                {World{Node: plain}, nobody, Staying},
		"a node before its check":          {World{Node: plain, Draining: true, Unsettled: true, IsLeaving: all}, nodeAddr, Unknown},
		"a node that leaves":               {World{Node: excluded, Unsettled: true}, nobody, Leaving},
		"the same, by its address":         {World{Node: excluded}, nodeAddr, Leaving},
		"somebody else's label":            {World{Node: labelled}, nobody, Staying},
		"somebody else's label in a drain": {World{Node: labelled, Draining: true}, nobody, Leaving},
		"a pod in service":                 {World{Node: excluded, Pods: pods(running)}, podAddr, Staying},
		"a pod of another node":            {World{Node: excluded, Pods: pods(running), IsLeaving: all}, podAddr.Next(), Unknown},
		"a terminating pod":                {World{Pods: pods(terminating)}, podAddr, Leaving},
		"a finished pod":                   {World{Pods: pods(finished)}, podAddr, Unknown},
		"an address that has passed on":    {World{Pods: pods(terminating, running, terminating)}, podAddr, Staying},
		"a pod that the drain moves":       {World{Pods: pods(running), Unsettled: true, IsLeaving: all}, podAddr, Leaving},
		"a pod after a restart in a drain": {World{Pods: pods(running), Unsettled: true}, podAddr, Unknown},
	} {
		if got := c.world.Judge(c.addr); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
