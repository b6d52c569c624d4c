package kube

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Patch is every change that the agent ever makes to a Node, a pod or a ConfigMap.
type Patch struct {
	Metadata   MetadataPatch     `json:"metadata"`
	Spec       *NodeSpecPatch    `json:"spec,omitempty"`
	BinaryData map[string][]byte `json:"binaryData,omitempty"`
}

// MetadataPatch changes labels and annotations. A nil value removes the key.
type MetadataPatch struct {
	// ResourceVersion makes the patch fail with a conflict if the object has changed.
	ResourceVersion string                   `json:"resourceVersion,omitempty"`
	Labels          map[string]*string       `json:"labels,omitempty"`
	Annotations     map[string]*string       `json:"annotations,omitempty"`
	OwnerReferences *[]metav1.OwnerReference `json:"ownerReferences,omitempty"`
}

// NodeSpecPatch cordons or uncordons.
type NodeSpecPatch struct {
	Unschedulable bool `json:"unschedulable"`
}
