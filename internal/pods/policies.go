package pods

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/nodeagent/nodeagent/internal/kube"
)

// ForeignPolicies are the kinds of policy that may select on any label, in ways the agent cannot read.
// Without permission to list them, no pod is replaced first, even where the kind does not exist.
var ForeignPolicies = []schema.GroupVersionResource{
	{Group: "cilium.io", Version: "v2", Resource: "ciliumnetworkpolicies"},
	{Group: "cilium.io", Version: "v2", Resource: "ciliumclusterwidenetworkpolicies"},
	{Group: "crd.projectcalico.org", Version: "v1", Resource: "networkpolicies"},
	{Group: "crd.projectcalico.org", Version: "v1", Resource: "globalnetworkpolicies"},
	{Group: "crd.antrea.io", Version: "v1beta1", Resource: "networkpolicies"},
	{Group: "crd.antrea.io", Version: "v1beta1", Resource: "clusternetworkpolicies"},
	{Group: "policy.networking.k8s.io", Version: "v1alpha1", Resource: "adminnetworkpolicies"},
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

// affected names a policy or a budget that would treat the pod differently after the change.
func affected(selectors []selector, before, after map[string]string) string {
	for _, s := range selectors {
		if s.Matches(labels.Set(before)) != s.Matches(labels.Set(after)) {
			return s.owner
		}
	}
	return ""
}

func (r *rules) hasBudget(podLabels map[string]string) bool {
	return slices.ContainsFunc(r.budgets, func(s selector) bool { return s.Matches(labels.Set(podLabels)) })
}

// once keeps the first answer that is not an error.
type once[T any] struct {
	mu    sync.Mutex
	known bool
	value T
}

func (o *once[T]) get(read func() (T, error)) (value T, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.known {
		o.value, err = read()
		o.known = err == nil
	}
	return o.value, err
}

// policies is what a drain reads only once.
type policies struct {
	network   once[networkRules]
	marksLast once[bool]
	// budgets holds a *once for each namespace, so that none waits for the call of another.
	budgets sync.Map
}

// networkRules are the network policies of the whole cluster.
type networkRules struct {
	policies []selector
	// foreignIn names a foreign kind of policy by namespace. The empty one stands for all.
	foreignIn map[string]string
}

func (mv *move) rules(ctx context.Context) (*rules, error) {
	budgets, err := mv.listedBudgets(ctx)
	if err != nil {
		return nil, err
	}
	network, err := mv.policies.network.get(func() (networkRules, error) { return readNetworkRules(ctx, mv.Client) })
	if err != nil {
		return nil, err
	}
	r := &rules{foreign: cmp.Or(network.foreignIn[mv.pod.Namespace], network.foreignIn[""])}
	for _, budget := range budgets {
		r.budgets = append(r.budgets, selector{owner: "the budget " + budget.Name, Selector: budget.selector})
	}
	for _, s := range network.policies {
		if s.namespace == "" || s.namespace == mv.pod.Namespace {
			r.policies = append(r.policies, s)
		}
	}
	return r, nil
}

type listedBudget struct {
	*policyv1.PodDisruptionBudget
	selector labels.Selector
}

// listedBudgets returns the PodDisruptionBudgets of the pod's namespace, as they were when first asked for.
func (mv *move) listedBudgets(ctx context.Context) ([]listedBudget, error) {
	list, _ := mv.policies.budgets.LoadOrStore(mv.pod.Namespace, new(once[[]listedBudget]))
	return list.(*once[[]listedBudget]).get(func() (listed []listedBudget, _ error) {
		budgets, err := mv.Client.Budgets.List(ctx, kube.Query{Namespace: mv.pod.Namespace})
		for _, budget := range budgets {
			listed = append(listed, listedBudget{budget, compile(budget.Spec.Selector)})
		}
		return listed, err
	})
}

// readNetworkRules makes its calls side by side: one after another, a slow server's would use up the drain.
func readNetworkRules(ctx context.Context, client *kube.Client) (networkRules, error) {
	var all errgroup.Group
	cluster, namespaces := networkRules{foreignIn: map[string]string{}}, make([][]string, len(ForeignPolicies))
	all.Go(func() error {
		return client.NetworkPolicies.Each(ctx, kube.Query{Cached: true}, func(policy *networkingv1.NetworkPolicy) bool {
			cluster.policies = append(cluster.policies, policySelectors(policy)...)
			return true
		})
	})
	for i, kind := range ForeignPolicies {
		all.Go(func() error {
			resource := kube.For[metav1.PartialObjectMetadata](client, kind.GroupVersion().String(), kind.Resource)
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
	err := all.Wait()
	for i, kind := range ForeignPolicies {
		for _, namespace := range namespaces[i] {
			cluster.foreignIn[namespace] = kind.Resource + " of " + kind.GroupVersion().String()
		}
	}
	return cluster, err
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
