package node

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

func written(manager string, fields ...string) func(*corev1.Node) {
	return func(n *corev1.Node) {
		for _, set := range fields {
			n.ManagedFields = append(n.ManagedFields, metav1.ManagedFieldsEntry{Manager: manager, FieldsV1: &metav1.FieldsV1{Raw: []byte(set)}})
		}
	}
}

func marked(n *corev1.Node) {
	n.Spec.Unschedulable, n.Labels[corev1.LabelNodeExcludeBalancers] = true, "true"
	n.Annotations[CordonedAnnotation], n.Annotations[ExcludedAnnotation] = "2026-01-01T00:00:00Z", ""
}

func TestAMarkThatSomebodySetAgainIsTheirs(t *testing.T) {
	const (
		notes = `{"f:metadata":{"f:annotations":{".":{},"f:nodeagent/cordoned":{},"f:nodeagent/excluded":{}}}}`
		marks = `{"f:spec":{"f:unschedulable":{}},"f:metadata":{"f:labels":{"f:node.kubernetes.io/exclude-from-external-load-balancers":{}}}}`
	)
	for name, c := range map[string]struct {
		noter, marker string
		stays         bool
	}{
		"the agent's":   {"nodeagent", "nodeagent", false},
		"set again":     {"nodeagent", "kubectl", true},
		"from a backup": {"velero", "velero", false},
	} {
		for _, disownFirst := range []bool{false, true} {
			api := &nodeAPI{own: readyNode("n1", marked, written(c.noter, notes), written(c.marker, marks))}
			self, ctx := api.start(t), t.Context()
			if disownFirst {
				if lifted, err := self.Disown(ctx); err != nil || (lifted != "") != c.stays {
					t.Errorf("%s: lifted %q, %v", name, lifted, err)
				}
			}
			err := errors.Join(self.Uncordon(ctx), self.Include(ctx))
			if got := api.own; err != nil || got.Spec.Unschedulable != c.stays || IsExcluded(got) != c.stays || len(got.Annotations) > 0 {
				t.Errorf("%s: %v; left %v, %v, cordoned %t", name, err, got.Labels, got.Annotations, got.Spec.Unschedulable)
			}
		}
	}
}

func TestOnlyAMarkThatTheDrainRestsOnCanBeLifted(t *testing.T) {
	both := []api.Step{{Name: "cordon", State: step.StateDone}, {Name: "label", State: step.StateDone}}
	for name, c := range map[string]struct {
		node  *corev1.Node
		steps []api.Step
		want  string
	}{
		"both are there":  {readyNode("n1", marked), both, ""},
		"uncordoned":      {readyNode("n1", excluded("true")), both, cordonLifted},
		"the label false": {readyNode("n1", cordoned, excluded("false")), both, labelLifted},
		"the pods stay":   {readyNode("n1", excluded("true")), both[1:], ""},
		"a last node":     {readyNode("n1"), []api.Step{{Name: "cordon", State: step.StateDone, Text: "not cordoned"}}, ""},
		"not set yet":     {readyNode("n1"), []api.Step{{Name: "cordon", State: step.StateWaiting}}, ""},
	} {
		if got := (&nodeAPI{own: c.node}).start(t).Lifted(api.Drain{Steps: c.steps}); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
	self := (&nodeAPI{own: readyNode("n1", marked)}).start(t)
	if err := self.Uncordon(t.Context()); err != nil || self.Lifted(api.Drain{Steps: both}) != "" {
		t.Errorf("the agent's own uncordon counts as somebody's: %v", err)
	}
}

func TestAnotherToolsConditionIsNotReset(t *testing.T) {
	const fields = `{"f:status":{"f:conditions":{"k:{\"type\":\"Drained\"}":{".":{},"f:status":{}}}}}`
	_, idle := DrainConditions(drain.Snapshot{}, false)
	for _, c := range []struct {
		manager, reason string
		reset           bool
	}{{"nodeagent", "Requested", true}, {"nodeagent", api.ReasonReturning, true}, {"kubectl-patch", "Requested", false}, {"", "Maintenance", false}} {
		own := readyNode("n1")
		own.Status.Conditions = []corev1.NodeCondition{{Type: api.ConditionDrained, Status: corev1.ConditionTrue, Reason: c.reason}}
		if c.manager != "" {
			written(c.manager, fields)(own)
		}
		if due, err := (&nodeAPI{own: own}).start(t).WithoutForeign(t.Context(), idle); err != nil || (len(due) == 1) != c.reset {
			t.Errorf("%+v: got %v, %v", c, due, err)
		}
	}
}
