package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/control"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/node"
)

// refuseUnknownSkip keeps a slip of the pen from rebooting the very node that was to be spared.
func (r *Roll) refuseUnknownSkip(ctx context.Context) error {
	for _, name := range r.Selection.Skip {
		if _, err := r.Client.Nodes.Get(ctx, "", name); apierrors.IsNotFound(err) {
			return fmt.Errorf("--skip names %.80q, which is not among the nodes: `kubectl get nodes` lists them", name)
		} else if err != nil {
			return fmt.Errorf("look up %.80q, which --skip names: %w", name, err)
		}
	}
	return nil
}

// refuseIfAnotherIsOut keeps a roll from going past a node that an earlier one has stopped at.
func (r *Roll) refuseIfAnotherIsOut(ctx context.Context) (refusal error) {
	if r.earlier == nil {
		return nil
	}
	err := r.Client.Nodes.Each(ctx, kube.Query{}, func(n *corev1.Node) bool {
		if !slices.Contains(r.Selection.Skip, n.Name) && r.isLeftOut(ctx, n) {
			refusal = fmt.Errorf("%[1]s is still out from an earlier roll: see `nodeagent status %[1]s` and bring it back, or add --skip %[1]s", n.Name)
		}
		return refusal == nil
	})
	return cmp.Or(refusal, err)
}

// isLeftOut is true of a node that is out for a reboot, and that this roll would not wait for.
func (r *Roll) isLeftOut(ctx context.Context, n *corev1.Node) bool {
	i, mark := slices.IndexFunc(r.progress.Nodes, func(m Member) bool { return m.Node == n.Name }), api.RollMarkIn(n.Annotations)
	switch {
	case isRebootRequested(n):
		return i < 0
	case i >= 0 && r.progress.Nodes[i].begun, !mark.IsOpen(), mark.Boot == n.Status.NodeInfo.BootID:
		return false
	}
	// Its request has lapsed with the boot.
	answer, err := r.Ask(ctx, n.Name, control.Question{Kind: control.AskStatus})
	return err != nil || answer.Status.Recovering != "" || answer.Status.State == api.Returning
}

// stopIfControlPlaneIsShort also counts the members that the roll skips, as etcd's quorum does.
func (b *reboot) stopIfControlPlaneIsShort(ctx context.Context) (stop error) {
	if !b.member.ControlPlane {
		return nil
	}
	err := b.Client.Nodes.Each(ctx, kube.Query{}, func(n *corev1.Node) bool {
		isLeaving := isRebootRequested(n) || node.IsLeaving(n)
		if n.Name != b.member.Node && node.IsControlPlane(n) && (!node.IsReady(n) || isLeaving) {
			stop = b.stop("it is not rebooted while the control-plane node "+n.Name+" is down",
				"Bring that back, or remove it from the cluster, and run this again")
		}
		return stop == nil
	})
	return cmp.Or(stop, err)
}
