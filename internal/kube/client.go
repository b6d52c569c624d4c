// Package kube is a small typed client for the Kubernetes API, on client-go's REST client.
// A generated clientset would cost about 9 MB on every node.
package kube

import (
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
)

// callTimeout bounds every call but a watch.
const callTimeout = 10 * time.Second

// Client holds one handle for each resource that the agent uses.
type Client struct {
	config *rest.Config
	rest   *rest.RESTClient

	Nodes                                Resource[corev1.Node]
	Pods                                 Resource[corev1.Pod]
	Services                             Resource[corev1.Service]
	Events                               Resource[corev1.Event]
	ConfigMaps                           Resource[corev1.ConfigMap]
	Claims                               Resource[corev1.PersistentVolumeClaim]
	Volumes                              Resource[corev1.PersistentVolume]
	Deployments                          Resource[appsv1.Deployment]
	ReplicaSets                          Resource[appsv1.ReplicaSet]
	StatefulSets                         Resource[appsv1.StatefulSet]
	Jobs                                 Resource[batchv1.Job]
	Budgets                              Resource[policyv1.PodDisruptionBudget]
	NetworkPolicies                      Resource[networkingv1.NetworkPolicy]
	VolumeAttachments                    Resource[storagev1.VolumeAttachment]
	AdmissionPolicies, AdmissionBindings Resource[metav1.PartialObjectMetadata]
	Leases                               Resource[coordinationv1.Lease]
}

// New makes no call.
func New(config *rest.Config) (*Client, error) {
	// Objects are decoded straight into their types. The scheme is only for the server's errors.
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})

	config = rest.CopyConfig(config)
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.UserAgent = "nodeagent"
	config.WarningHandler = rest.NoWarnings{}
	// Enough to start moving a full node's pods at once.
	config.QPS, config.Burst = 100, 400
	client, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("set up the Kubernetes client: %w", err)
	}

	c := &Client{config: config, rest: client}
	c.Nodes = For[corev1.Node](c, "v1", "nodes")
	c.Pods = For[corev1.Pod](c, "v1", "pods")
	c.Services = For[corev1.Service](c, "v1", "services")
	c.Events = For[corev1.Event](c, "v1", "events")
	c.ConfigMaps = For[corev1.ConfigMap](c, "v1", "configmaps")
	c.Claims = For[corev1.PersistentVolumeClaim](c, "v1", "persistentvolumeclaims")
	c.Volumes = For[corev1.PersistentVolume](c, "v1", "persistentvolumes")
	c.Deployments = For[appsv1.Deployment](c, "apps/v1", "deployments")
	c.ReplicaSets = For[appsv1.ReplicaSet](c, "apps/v1", "replicasets")
	c.StatefulSets = For[appsv1.StatefulSet](c, "apps/v1", "statefulsets")
	c.Jobs = For[batchv1.Job](c, "batch/v1", "jobs")
	c.Budgets = For[policyv1.PodDisruptionBudget](c, "policy/v1", "poddisruptionbudgets")
	c.NetworkPolicies = For[networkingv1.NetworkPolicy](c, "networking.k8s.io/v1", "networkpolicies")
	c.VolumeAttachments = For[storagev1.VolumeAttachment](c, "storage.k8s.io/v1", "volumeattachments")
	c.AdmissionPolicies = For[metav1.PartialObjectMetadata](c, "admissionregistration.k8s.io/v1", "validatingadmissionpolicies")
	c.AdmissionBindings = For[metav1.PartialObjectMetadata](c, "admissionregistration.k8s.io/v1", "validatingadmissionpolicybindings")
	c.Leases = For[coordinationv1.Lease](c, "coordination.k8s.io/v1", "leases")
	return c, nil
}
