package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// Resource reads and writes one kind of object. Errors suit k8s.io/apimachinery/pkg/api/errors.
type Resource[T any] struct{ collection }

// collection is the part of a Resource that is not generic. Generic code is compiled once for each
// kind, and the binary is resident on every node.
type collection struct {
	rest         *rest.RESTClient
	prefix, name string
}

// For returns the handle of a resource, given its API version and plural name.
func For[T any](c *Client, apiVersion, name string) Resource[T] {
	prefix := "/apis/" + apiVersion
	if apiVersion == "v1" {
		prefix = "/api/v1"
	}
	return Resource[T]{collection{rest: c.rest, prefix: prefix, name: name}}
}

func (r collection) request(verb, namespace string) *rest.Request {
	// client-go would otherwise sit out a Retry-After ten times inside one call.
	return r.rest.Verb(verb).AbsPath(r.prefix).NamespaceIfScoped(namespace, namespace != "").Resource(r.name).MaxRetries(0)
}

func call[Reply any](ctx context.Context, request *rest.Request) (*Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	body, _ := result.Raw()
	reply := new(Reply)
	if err := json.Unmarshal(body, reply); err != nil {
		return nil, fmt.Errorf("decode the reply to %s: %w", request.URL().Path, err)
	}
	return reply, nil
}

func send[Reply, Body any](ctx context.Context, request *rest.Request, contentType string, body Body) (*Reply, error) {
	encoded, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	return call[Reply](ctx, request.SetHeader("Content-Type", contentType).Body(encoded))
}

const plainJSON = "application/json"

// Get reads one object.
func (r Resource[T]) Get(ctx context.Context, namespace, name string) (*T, error) {
	return call[T](ctx, r.request(http.MethodGet, namespace).Name(name))
}

// Create stores a new object.
func (r Resource[T]) Create(ctx context.Context, namespace string, object *T) (*T, error) {
	return send[T](ctx, r.request(http.MethodPost, namespace), plainJSON, object)
}

// Update replaces an object, unless it has changed since it was read.
func (r Resource[T]) Update(ctx context.Context, namespace, name string, object *T) (*T, error) {
	return send[T](ctx, r.request(http.MethodPut, namespace).Name(name), plainJSON, object)
}

// Patch applies a JSON merge patch.
func (r Resource[T]) Patch(ctx context.Context, namespace, name string, patch Patch) (*T, error) {
	return send[T](ctx, r.request(http.MethodPatch, namespace).Name(name), string(types.MergePatchType), patch)
}

// PatchStatus applies a strategic merge patch, which leaves other people's conditions alone.
func (r Resource[T]) PatchStatus(ctx context.Context, namespace, name string, patch json.RawMessage) (*T, error) {
	request := r.request(http.MethodPatch, namespace).Name(name).SubResource("status")
	return send[T](ctx, request, string(types.StrategicMergePatchType), patch)
}

// Delete removes an object.
func (r Resource[T]) Delete(ctx context.Context, namespace, name string, options metav1.DeleteOptions) error {
	_, err := send[struct{}](ctx, r.request(http.MethodDelete, namespace).Name(name), plainJSON, options)
	return err
}

// Evict deletes a pod if its disruption budget allows.
func (c *Client) Evict(ctx context.Context, namespace, name string, options metav1.DeleteOptions) error {
	request := c.Pods.request(http.MethodPost, namespace).Name(name).SubResource("eviction")
	meta := metav1.ObjectMeta{Namespace: namespace, Name: name}
	if len(options.DryRun) == 0 {
		// The admission policy looks for this label, and then checks that the pod is on this node.
		meta.Labels = map[string]string{"nodeagent/eviction": ""}
	}
	_, err := send[struct{}](ctx, request, plainJSON, policyv1.Eviction{
		TypeMeta:      metav1.TypeMeta{APIVersion: "policy/v1", Kind: "Eviction"},
		ObjectMeta:    meta,
		DeleteOptions: &options,
	})
	return err
}
