package doctor

import (
	"context"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/pods"
)

// RBAC is the agent's standing with the API server.
type RBAC struct {
	Client          *kube.Client
	Settings        config.Config
	Node, Namespace string
	// More are the permissions that the node's cloud needs.
	More []Access
}

// Access is the ResourceAttributes of authorization.k8s.io/v1.
type Access struct {
	Verb        string `json:"verb"`
	Group       string `json:"group"`
	Resource    string `json:"resource"`
	Subresource string `json:"subresource,omitempty"`
	Namespace   string `json:"namespace,omitempty"`
	Name        string `json:"name,omitempty"`
}

func (a Access) String() string {
	text := a.Verb + " " + strings.TrimSuffix(a.Resource+"."+a.Group, ".")
	if a.Subresource != "" {
		text += "/" + a.Subresource
	}
	if a.Namespace != "" {
		text += " in " + a.Namespace
	}
	return text
}

// accessReview is a SelfSubjectAccessReview, which the server answers and does not store.
type accessReview struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Spec       struct {
		Access Access `json:"resourceAttributes"`
	} `json:"spec"`
	Status struct {
		Allowed bool `json:"allowed"`
	} `json:"status"`
}

// needs lists what the settings in effect call for.
func (r RBAC) needs() (all []Access) {
	need := func(applies bool, verbs string, on Access) {
		for on.Verb = range strings.FieldsSeq(verbs) {
			if applies {
				all = append(all, on)
			}
		}
	}
	drains, plansPods := !r.Settings.ObserveOnly, r.Settings.Pods.Move
	movesPods := drains && plansPods
	need(true, "list watch", Access{Resource: "nodes"})
	need(true, "get patch", Access{Resource: "nodes", Name: r.Node})
	need(true, "patch", Access{Resource: "nodes", Subresource: "status", Name: r.Node})
	need(true, "get", Access{Resource: "nodes", Subresource: "configz", Name: r.Node})
	need(true, "list watch", Access{Resource: "pods"})
	need(true, "list", Access{Resource: "services"})
	need(true, "create", Access{Resource: "events"})
	need(drains, "get list watch create update delete", Access{Group: "coordination.k8s.io", Resource: "leases", Namespace: r.Namespace})

	for _, owner := range []string{"deployments", "replicasets", "statefulsets"} {
		need(plansPods, "get", Access{Group: "apps", Resource: owner})
	}
	need(plansPods, "get", Access{Group: "batch", Resource: "jobs"})
	for _, resource := range []string{"validatingadmissionpolicies", "validatingadmissionpolicybindings"} {
		need(plansPods, "get", Access{Group: "admissionregistration.k8s.io", Resource: resource, Name: pods.ReadinessPolicy})
	}
	need(plansPods, "get", Access{Resource: "persistentvolumeclaims"})
	need(plansPods, "get", Access{Resource: "persistentvolumes"})
	need(plansPods, "list", Access{Group: "policy", Resource: "poddisruptionbudgets"})
	need(plansPods, "list", Access{Group: "networking.k8s.io", Resource: "networkpolicies"})
	for _, kind := range pods.ForeignPolicies {
		need(plansPods, "list", Access{Group: kind.Group, Resource: kind.Resource})
	}
	need(movesPods, "get patch delete", Access{Resource: "pods"})
	need(movesPods, "patch", Access{Resource: "pods", Subresource: "status"})
	need(movesPods, "create", Access{Resource: "pods", Subresource: "eviction"})
	need(movesPods, "create delete", Access{Group: "policy", Resource: "poddisruptionbudgets"})
	need(movesPods, "list", Access{Resource: "events"})
	need(movesPods, "get list", Access{Group: "storage.k8s.io", Resource: "volumeattachments"})
	return append(all, r.More...)
}

// Check asks the API server about each permission.
func (r RBAC) Check(ctx context.Context) []api.Check {
	const apiVersion = "authorization.k8s.io/v1"
	reviews, needs := kube.For[accessReview](r.Client, apiVersion, "selfsubjectaccessreviews"), r.needs()
	allowed := make([]bool, len(needs))
	var all errgroup.Group
	all.SetLimit(8)
	for i, need := range needs {
		all.Go(func() error {
			question := accessReview{APIVersion: apiVersion, Kind: "SelfSubjectAccessReview"}
			question.Spec.Access = need
			answer, err := reviews.Create(ctx, "", &question)
			allowed[i] = err == nil && answer.Status.Allowed
			return err
		})
	}
	if err := all.Wait(); err != nil {
		return rbac.Fail(fmt.Sprint("the API server does not say what the agent may do: ", err),
			"see that the node can reach the API server, and that the agent's service account or kubeconfig is valid")
	}
	var denied []string
	for i, need := range needs {
		if !allowed[i] {
			denied = append(denied, need.String())
		}
	}
	if len(denied) > 0 {
		return rbac.Fail("the agent may not "+strings.Join(denied, ", "),
			"apply this version's chart or deploy/daemonset.yaml again, or add that to the roles named nodeagent")
	}
	return rbac.Pass(fmt.Sprintf("the agent has all %d permissions that its settings need", len(needs)))
}
