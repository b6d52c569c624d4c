package pods

import (
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodeagent/nodeagent/internal/kube"
)

// foreignPolicies are the kinds of policy that may select on any label, in ways the agent cannot read.
var foreignPolicies = []struct{ apiVersion, resource string }{
	{"cilium.io/v2", "ciliumnetworkpolicies"},
	{"cilium.io/v2", "ciliumclusterwidenetworkpolicies"},
	{"crd.projectcalico.org/v1", "networkpolicies"},
	{"crd.projectcalico.org/v1", "globalnetworkpolicies"},
	{"crd.antrea.io/v1beta1", "networkpolicies"},
	{"crd.antrea.io/v1beta1", "clusternetworkpolicies"},
	{"policy.networking.k8s.io/v1alpha1", "adminnetworkpolicies"},
}

// selector is one use of pod labels by a policy or a budget.
type selector struct {
	owner string
	// namespace is empty where it can apply to any.
	namespace string
	labels.Selector
}

// rules is what depends on the labels of the pods in one namespace.
type rules struct {
	budgets, policies []selector
	// foreign names a kind of policy in use that the agent cannot read.
	foreign string
}

func affected(selectors []selector, before, after map[string]string) string {
	for _, s := range selectors {
		if s.Matches(labels.Set(before)) != s.Matches(labels.Set(after)) {
			return s.owner
		}
	}
	return ""
}

// policyAffected names a NetworkPolicy that would treat the pod differently after the change.
func (r *rules) policyAffected(before, after map[string]string) string {
	return affected(r.policies, before, after)
}

func (r *rules) budgetAffected(before, after map[string]string) string {
	return affected(r.budgets, before, after)
}

func (r *rules) hasBudget(podLabels map[string]string) bool {
	return slices.ContainsFunc(r.budgets, func(s selector) bool { return s.Matches(labels.Set(podLabels)) })
}

// policies reads the rules once for a drain.
type policies struct {
	mu          sync.Mutex
	cluster     *rules
	foreignIn   map[string]string // by namespace; the empty one stands for all
	byNamespace map[string]*rules
	// marksLast is nil until the admission policy has been looked for.
	marksLast *bool
	// budgets holds a *budgetList for each namespace, so that none waits for the call of another.
	budgets sync.Map
}

func (p *policies) in(ctx context.Context, client *kube.Client, namespace string) (*rules, error) {
	budgets, err := p.budgetsIn(ctx, client, namespace)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cluster == nil {
		if err := p.readCluster(ctx, client); err != nil {
			return nil, err
		}
	}
	if r := p.byNamespace[namespace]; r != nil {
		return r, nil
	}
	r := &rules{foreign: p.foreignIn[""]}
	if kind := p.foreignIn[namespace]; kind != "" {
		r.foreign = kind
	}
	for _, budget := range budgets {
		r.budgets = append(r.budgets, budget.selector)
	}
	for _, s := range p.cluster.policies {
		if s.namespace == "" || s.namespace == namespace {
			r.policies = append(r.policies, s)
		}
	}
	p.byNamespace[namespace] = r
	return r, nil
}

func (p *policies) keepsMarks(ctx context.Context, client *kube.Client) (bool, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.marksLast == nil {
		found, err := HasReadinessPolicy(ctx, client)
		if err != nil {
			return false, err
		}
		p.marksLast = &found
	}
	return *p.marksLast, nil
}

type listedBudget struct {
	selector
	name   string
	status policyv1.PodDisruptionBudgetStatus
	// alwaysAllow is for pods that are not Ready.
	alwaysAllow bool
}

type budgetList struct {
	mu     sync.Mutex
	listed bool
	all    []listedBudget
}

func (p *policies) budgetsIn(ctx context.Context, client *kube.Client, namespace string) ([]listedBudget, error) {
	entry, _ := p.budgets.LoadOrStore(namespace, new(budgetList))
	list := entry.(*budgetList)
	list.mu.Lock()
	defer list.mu.Unlock()
	if !list.listed {
		budgets, err := client.Budgets.List(ctx, kube.Query{Namespace: namespace})
		if err != nil {
			return nil, err
		}
		for _, budget := range budgets {
			policy := budget.Spec.UnhealthyPodEvictionPolicy
			list.all = append(list.all, listedBudget{budgetSelector(budget), budget.Name, budget.Status, policy != nil && *policy == policyv1.AlwaysAllow})
		}
		list.listed = true
	}
	return list.all, nil
}

// readCluster makes its calls side by side: one after another, a slow server's would use up the drain.
func (p *policies) readCluster(ctx context.Context, client *kube.Client) error {
	var all errgroup.Group
	cluster, namespaces := &rules{}, make([][]string, len(foreignPolicies))
	all.Go(func() error {
		return client.NetworkPolicies.Each(ctx, kube.Query{Cached: true}, func(policy *networkingv1.NetworkPolicy) bool {
			cluster.policies = append(cluster.policies, policySelectors(policy)...)
			return true
		})
	})
	for i, kind := range foreignPolicies {
		all.Go(func() error {
			resource := kube.For[metav1.PartialObjectMetadata](client, kind.apiVersion, kind.resource)
			err := resource.Each(ctx, kube.Query{}, func(policy *metav1.PartialObjectMetadata) bool {
				namespaces[i] = append(namespaces[i], policy.Namespace)
				return policy.Namespace != ""
			})
			if apierrors.IsNotFound(err) {
				return nil
			}
			return err
		})
	}
	if err := all.Wait(); err != nil {
		return err
	}
	p.cluster, p.foreignIn, p.byNamespace = cluster, map[string]string{}, map[string]*rules{}
	for i, kind := range foreignPolicies {
		for _, namespace := range namespaces[i] {
			p.foreignIn[namespace] = kind.resource + " of " + kind.apiVersion
		}
	}
	return nil
}

func budgetSelector(budget *policyv1.PodDisruptionBudget) selector {
	return selector{owner: "the budget " + budget.Name, Selector: compile(budget.Spec.Selector)}
}

func policySelectors(policy *networkingv1.NetworkPolicy) []selector {
	owner := "the NetworkPolicy " + policy.Namespace + "/" + policy.Name
	selectors := []selector{{owner, policy.Namespace, compile(&policy.Spec.PodSelector)}}
	var peers []networkingv1.NetworkPolicyPeer
	for _, rule := range policy.Spec.Ingress {
		peers = append(peers, rule.From...)
	}
	for _, rule := range policy.Spec.Egress {
		peers = append(peers, rule.To...)
	}
	for _, peer := range peers {
		s := selector{owner, policy.Namespace, compile(peer.PodSelector)}
		if peer.NamespaceSelector != nil {
			s.namespace = ""
		}
		selectors = append(selectors, s)
	}
	return selectors
}

func compile(from *metav1.LabelSelector) labels.Selector {
	compiled, err := metav1.LabelSelectorAsSelector(from)
	if err != nil {
		return labels.Nothing()
	}
	return compiled
}
