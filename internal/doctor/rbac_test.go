package doctor

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"slices"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"

	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/kube"
)

func shippedRules(t *testing.T) (rules []rbacv1.PolicyRule) {
	manifest, err := os.ReadFile("../../deploy/daemonset.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(manifest), 1024); ; {
		var role rbacv1.Role
		if decoder.Decode(&role) != nil {
			return rules
		}
		rules = append(rules, role.Rules...)
	}
}

// agentWith is an agent on AWS whose API server allows what the rules do.
func agentWith(t *testing.T, rules []rbacv1.PolicyRule) RBAC {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review accessReview
		_ = json.NewDecoder(r.Body).Decode(&review)
		asked := review.Spec.Access
		if asked.Subresource != "" {
			asked.Resource += "/" + asked.Subresource
		}
		review.Status.Allowed = slices.ContainsFunc(rules, func(rule rbacv1.PolicyRule) bool {
			return slices.Contains(rule.APIGroups, asked.Group) && slices.Contains(rule.Resources, asked.Resource) && slices.Contains(rule.Verbs, asked.Verb)
		})
		_ = json.NewEncoder(w).Encode(review)
	}))
	t.Cleanup(server.Close)
	client, err := kube.New(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	return RBAC{Client: client, Settings: config.Default(), Node: "n1", Namespace: "kube-system", More: []Access{{Verb: "patch", Resource: "configmaps", Namespace: "kube-system", Name: "nodeagent-aws"}}}
}

func TestRBACGoesByTheSettings(t *testing.T) {
	rules := shippedRules(t)
	expect(t, agentWith(t, rules).Check(t.Context()), "pass")

	agent := agentWith(t, slices.DeleteFunc(rules, func(rule rbacv1.PolicyRule) bool { return slices.Contains(rule.Resources, "pods/eviction") }))
	expect(t, agent.Check(t.Context()), "fail", "may not create pods/eviction |")
	agent.Settings.ObserveOnly = true
	expect(t, agent.Check(t.Context()), "pass")
	agent.Settings.ObserveOnly, agent.Settings.Pods.Move = false, false
	expect(t, agent.Check(t.Context()), "pass")
}

func TestEveryShippedPermissionIsChecked(t *testing.T) {
	// The cloud adds these.
	needs := append(agentWith(t, nil).needs(), Access{Verb: "get", Resource: "configmaps"}, Access{Verb: "list", Resource: "targetgroupbindings"})
	for _, rule := range shippedRules(t) {
		for _, resource := range rule.Resources {
			for _, verb := range rule.Verbs {
				if !slices.ContainsFunc(needs, func(a Access) bool { return a.Verb == verb && path.Join(a.Resource, a.Subresource) == resource }) {
					t.Errorf("doctor would not notice the lack of %s on %s", verb, resource)
				}
			}
		}
	}
}
