package node

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/drain"
)

func inZone(zone string) func(*corev1.Node) { return labelled(corev1.LabelTopologyZone, zone) }

func tainted(key string, effect corev1.TaintEffect) func(*corev1.Node) {
	return func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{{Key: key, Effect: effect}} }
}

func TestWhatAnotherNodeCanTakeOver(t *testing.T) {
	all, traffic := drain.Peers{Pods: true, Traffic: true, TrafficInZone: true}, drain.Peers{Traffic: true, TrafficInZone: true}
	for name, c := range map[string]struct {
		own, other func(*corev1.Node)
		want       drain.Peers
	}{
		"ready":                  {untouched, untouched, all},
		"not ready":              {untouched, func(n *corev1.Node) { n.Status.Conditions[0].Status = corev1.ConditionUnknown }, drain.Peers{}},
		"being deleted":          {untouched, func(n *corev1.Node) { n.DeletionTimestamp = new(metav1.Now()) }, drain.Peers{}},
		"cordoned":               {untouched, cordoned, traffic},
		"excluded":               {untouched, excluded(""), drain.Peers{Pods: true}},
		"control plane":          {untouched, tainted(controlPlaneRole, corev1.TaintEffectNoSchedule), traffic},
		"older control plane":    {untouched, tainted(legacyControlPlaneRole, corev1.TaintEffectNoSchedule), traffic},
		"an open control plane":  {untouched, tainted(controlPlaneRole, corev1.TaintEffectPreferNoSchedule), all},
		"being scaled in":        {untouched, tainted("ToBeDeletedByClusterAutoscaler", corev1.TaintEffectNoSchedule), traffic},
		"in another zone":        {inZone("a"), inZone("b"), drain.Peers{Pods: true, Traffic: true}},
		"this one has no zone":   {untouched, inZone("b"), all},
		"this one serves an API": {labelled(controlPlaneRole, ""), excluded("true"), drain.Peers{Pods: true, ControlPlane: true}},
	} {
		t.Run(name, func(t *testing.T) {
			api := &nodeAPI{own: readyNode("n1", c.own), others: []*corev1.Node{readyNode("n2", c.other)}}
			if got, err := api.start(t).Peers(t.Context()); got != c.want || err != nil {
				t.Errorf("got %+v and %v, want %+v", got, err, c.want)
			}
		})
	}
}

func TestPeersReadsLittleOfALargeCluster(t *testing.T) {
	api := &nodeAPI{own: readyNode("n1", inZone("a"))}
	for i := range 500 {
		api.others = append(api.others, readyNode(fmt.Sprint("leaving", i), inZone("a"), cordoned, excluded("true")))
	}
	for i := range 1000 {
		api.others = append(api.others, readyNode(fmt.Sprint("other", i), inZone(map[bool]string{false: "b", true: "a"}[i >= 900])))
	}
	if got, err := api.start(t).Peers(t.Context()); !got.TrafficInZone || err != nil || api.listed > 21 {
		t.Errorf("got %+v and %v from %d Nodes", got, err, api.listed)
	}
}
