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
	// SharedRecord names the ConfigMap of AWS's balancers, on a node that uses it.
	SharedRecord string
}

// access is the ResourceAttributes of authorization.k8s.io/v1.
type access struct {
	Verb        string `json:"verb"`
	Group       string `json:"group"`
	Resource    string `json:"resource"`
	Subresource string `json:"subresource,omitempty"`
	Namespace   string `json:"namespace,omitempty"`
	Name        string `json:"name,omitempty"`
}

func (a access) String() string {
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
		Access access `json:"resourceAttributes"`
	} `json:"spec"`
	Status struct {
		Allowed bool `json:"allowed"`
	} `json:"status"`
}

// needs lists what the settings in effect call for.
func (r RBAC) needs() (all []access) {
	need := func(applies bool, verbs string, on access) {
		for on.Verb = range strings.FieldsSeq(verbs) {
			if applies {
				all = append(all, on)
			}
		}
	}
	drains, plansPods := !r.Settings.ObserveOnly, r.Settings.Pods.Move
	movesPods := drains && plansPods
	need(true, "list watch", access{Resource: "nodes"})
	need(true, "get patch", access{Resource: "nodes", Name: r.Node})
	need(true, "patch", access{Resource: "nodes", Subresource: "status", Name: r.Node})
	need(true, "list watch", access{Resource: "pods"})
	need(true, "list", access{Resource: "services"})
	need(true, "create", access{Resource: "events"})
	need(drains, "get list create update delete", access{Group: "coordination.k8s.io", Resource: "leases", Namespace: r.Namespace})

	for _, owner := range []string{"deployments", "replicasets", "statefulsets"} {
		need(plansPods, "get", access{Group: "apps", Resource: owner})
	}
	need(plansPods, "get", access{Group: "batch", Resource: "jobs"})
	for _, resource := range []string{"validatingadmissionpolicies", "validatingadmissionpolicybindings"} {
		need(plansPods, "get", access{Group: "admissionregistration.k8s.io", Resource: resource, Name: pods.ReadinessPolicy})
	}
	need(plansPods, "get", access{Resource: "persistentvolumeclaims"})
	need(plansPods, "get", access{Resource: "persistentvolumes"})
	need(plansPods, "list", access{Group: "policy", Resource: "poddisruptionbudgets"})
	need(plansPods, "list", access{Group: "networking.k8s.io", Resource: "networkpolicies"})
	for group, resource := range pods.ForeignPolicies() {
		need(plansPods, "list", access{Group: group, Resource: resource})
	}
	need(movesPods, "get patch delete", access{Resource: "pods"})
	need(movesPods, "patch", access{Resource: "pods", Subresource: "status"})
	need(movesPods, "create", access{Resource: "pods", Subresource: "eviction"})
	need(movesPods, "create delete", access{Group: "policy", Resource: "poddisruptionbudgets"})
	need(movesPods, "list", access{Resource: "events"})
	need(movesPods, "get list", access{Group: "storage.k8s.io", Resource: "volumeattachments"})

	onAWS, record := r.SharedRecord != "", access{Resource: "configmaps", Namespace: r.Namespace, Name: r.SharedRecord}
	need(onAWS, "get", record)
	need(onAWS && drains, "patch", record)
	need(onAWS, "list", access{Group: "elbv2.k8s.aws", Resource: "targetgroupbindings"})
	need(onAWS, "list", access{Group: "eks.amazonaws.com", Resource: "targetgroupbindings"})
	return all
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
		return rbac.fail(fmt.Sprint("the API server does not say what the agent may do: ", err),
			"see that the node can reach the API server, and that the agent's service account or kubeconfig is valid")
	}
	var denied []string
	for i, need := range needs {
		if !allowed[i] {
			denied = append(denied, need.String())
		}
	}
	if len(denied) > 0 {
		return rbac.fail("the agent may not "+strings.Join(denied, ", "),
			"apply this version's chart or deploy/daemonset.yaml again, or add that to the roles named nodeagent")
	}
	return rbac.pass(fmt.Sprintf("the agent has all %d permissions that its settings need", len(needs)))
}
