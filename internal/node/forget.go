package node

import (
	"context"
	"encoding/json"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/kube"
)

// Forget removes the agent's conditions and annotations from a Node whose drain has been undone.
// The timeout stays, as it is the operator's, and so do the conditions that another tool has set.
func Forget(ctx context.Context, client *kube.Client, name string) error {
	node, err := client.Nodes.Get(ctx, "", name)
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return err
	}
	gone := map[string]*string{}
	for key := range node.Annotations {
		if strings.HasPrefix(key, "nodeagent/") && key != TimeoutAnnotation {
			gone[key] = nil
		}
	}
	if len(gone) > 0 {
		if _, err := client.Nodes.Patch(ctx, "", name, kube.Patch{Metadata: kube.MetadataPatch{Annotations: gone}}); err != nil {
			return unlessDeleted(err)
		}
	}
	var deletions []map[string]string
	for _, kind := range []string{api.ConditionProtected, api.ConditionDraining, api.ConditionDrained} {
		if Condition(node, corev1.NodeConditionType(kind)).Type != "" && !isForeign(node, corev1.NodeConditionType(kind)) {
			deletions = append(deletions, map[string]string{"type": kind, "$patch": "delete"})
		}
	}
	if len(deletions) == 0 {
		return nil
	}
	list, _ := json.Marshal(deletions) // strings cannot fail
	_, err = client.Nodes.PatchStatus(ctx, "", name, json.RawMessage(`{"status":{"conditions":`+string(list)+`}}`))
	return unlessDeleted(err)
}
