package kube

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// operation is one of a JSON patch. To the API server, a test for null is a test for absence.
type operation struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value"`
}

// MarkNode applies a patch that only sets things, on condition that those fields are still as in
// seen. Unlike a resource version, that condition survives unrelated writes to the Node. If a field
// has changed, the error is an Invalid one.
func (c *Client) MarkNode(ctx context.Context, seen *corev1.Node, patch Patch) (*corev1.Node, error) {
	var operations []operation
	set := func(path string, before, after json.RawMessage) {
		operations = append(operations, operation{"test", path, before}, operation{"add", path, after})
	}
	setKeys := func(path string, before map[string]string, after map[string]*string) {
		for key, value := range after {
			var old *string
			if text, present := before[key]; present {
				old = &text
			}
			set(path+strings.NewReplacer("~", "~0", "/", "~1").Replace(key), quoted(old), quoted(value))
		}
	}
	setKeys("/metadata/labels/", seen.Labels, patch.Metadata.Labels)
	setKeys("/metadata/annotations/", seen.Annotations, patch.Metadata.Annotations)
	if patch.Spec != nil && patch.Spec.Unschedulable {
		set("/spec/unschedulable", quoted(nil), json.RawMessage("true"))
	}
	return send[corev1.Node](ctx, c.Nodes.request(http.MethodPatch, "").Name(seen.Name), string(types.JSONPatchType), operations)
}

func quoted(text *string) json.RawMessage {
	encoded, _ := json.Marshal(text) // any string can be
	return encoded
}
