package node

import (
	"errors"
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func untouched(*corev1.Node) {}

// registered adds what kubelet does.
func registered(n *corev1.Node) {
	n.Labels[corev1.LabelHostname], n.Annotations["volumes.kubernetes.io/controller-managed-attach-detach"] = n.Name, "true"
}

func TestAMarkTakesOneCallWhateverElseIsWritten(t *testing.T) {
	api := &nodeAPI{own: readyNode("n1", registered), meddle: slices.Repeat([]func(*corev1.Node){labelled("a", "b")}, 100)}
	self := api.start(t)
	if err := errors.Join(self.Cordon(t.Context()), self.Exclude(t.Context())); err != nil || api.patches != 2 {
		t.Errorf("got %v after %d patches", err, api.patches)
	}
}

func TestALabelThatWinsTheRaceStaysSomebodyElses(t *testing.T) {
	api := &nodeAPI{own: readyNode("n1", registered), meddle: []func(*corev1.Node){excluded("true")}}
	self := api.start(t)
	if err := errors.Join(self.Exclude(t.Context()), self.Include(t.Context())); err != nil || !IsExcluded(api.own) {
		t.Errorf("got %v, and the labels %v", err, api.own.Labels)
	}
}

func TestOnlyTheAgentsOwnMarksAreTakenBack(t *testing.T) {
	type change = func(*corev1.Node)
	for name, c := range map[string]struct{ before, racing, meanwhile, want change }{
		"a plain node":                        {want: untouched},
		"a cordon that was there":             {before: cordoned, want: cordoned},
		"a cordon that wins the race":         {racing: cordoned, want: cordoned},
		"a label that was there":              {before: excluded("true"), want: excluded("true")},
		"an empty label that was there":       {before: excluded(""), want: excluded("")},
		"a label that said false":             {before: excluded("False"), want: excluded("False")},
		"a label that somebody has rewritten": {meanwhile: excluded("repair"), want: excluded("repair")},
		"an unrelated write":                  {racing: labelled("a", "b"), want: labelled("a", "b")},
	} {
		t.Run(name, func(t *testing.T) {
			api := &nodeAPI{own: readyNode("n1", registered)}
			if c.before != nil {
				c.before(api.own)
			}
			if c.racing != nil {
				api.meddle = []change{c.racing}
			}
			self, ctx := api.start(t), t.Context()
			// Each call is made twice, as by a restarted agent.
			if err := errors.Join(self.Cordon(ctx), self.Exclude(ctx), self.Cordon(ctx), self.Exclude(ctx)); err != nil {
				t.Fatal(err)
			}
			if seen, _ := self.Get(); !seen.Spec.Unschedulable || !IsExcluded(seen) {
				t.Errorf("marked: %v, cordoned %t", seen.Labels, seen.Spec.Unschedulable)
			}
			if c.meanwhile != nil {
				api.write(c.meanwhile)
			}
			if err := errors.Join(self.Uncordon(ctx), self.Include(ctx)); err != nil {
				t.Fatal(err)
			}
			got, want := api.own, readyNode("n1", registered, c.want)
			if got.Spec.Unschedulable != want.Spec.Unschedulable || !maps.Equal(got.Labels, want.Labels) || len(got.Annotations) > 1 {
				t.Errorf("left: %v, %v, cordoned %t", got.Labels, got.Annotations, got.Spec.Unschedulable)
			}
			patches := api.patches
			if err := errors.Join(self.Uncordon(ctx), self.Include(ctx)); err != nil || api.patches != patches {
				t.Errorf("with nothing to undo: %d patches, %v", api.patches-patches, err)
			}
		})
	}
}

func TestEndlessConflictsAreAnError(t *testing.T) {
	api := &nodeAPI{own: readyNode("n1"), meddle: slices.Repeat([]func(*corev1.Node){untouched}, 100)}
	if err := api.start(t).Cordon(t.Context()); !apierrors.IsConflict(err) || api.patches != 5 {
		t.Errorf("got %v after %d patches", err, api.patches)
	}
}

func TestADeletedNodeIsNotWaitedFor(t *testing.T) {
	api := &nodeAPI{own: readyNode("n1")}
	self, ctx := api.start(t), t.Context()
	api.own = nil
	if err := errors.Join(self.Uncordon(ctx), self.Include(ctx)); err != nil {
		t.Error(err)
	}
	if err := errors.Join(self.Cordon(ctx), self.Exclude(ctx)); err != nil {
		t.Errorf("setting the marks: %v", err)
	}
}
