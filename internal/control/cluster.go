package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/drain/turn"
	"github.com/nodeagent/nodeagent/internal/kube"
	ownnode "github.com/nodeagent/nodeagent/internal/node"
)

// The reasons for a node being unprotected that no agent can give for itself.
const (
	ReasonNoAgent  = "NoAgent"
	ReasonNotReady = "NodeNotReady"
)

// Cluster is what can be learned of the agents without asking them.
type Cluster struct{ Client *kube.Client }

// Statuses reads every node's from its conditions, in the order of their names.
func (c Cluster) Statuses(ctx context.Context) ([]api.Status, error) {
	pods, kept := c.agentPods(ctx, ""), c.keptTurns(ctx)
	statuses := []api.Status{}
	err := c.Client.Nodes.Each(ctx, kube.Query{}, func(node *corev1.Node) bool {
		statuses = append(statuses, withTurn(statusOf(node, pods.on(node.Name)), kept))
		return true
	})
	return statuses, explain(err, "list", "")
}

// WatchStatuses calls visit with every node's status when one has changed, at most once in each interval.
func (c Cluster) WatchStatuses(ctx context.Context, interval time.Duration, visit func([]api.Status) error) error {
	last, err := c.Statuses(ctx)
	if err == nil {
		err = visit(last)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	nodes, pods := c.Client.Nodes.Cache(ctx, kube.Query{}, func() {}), c.Client.Pods.Cache(ctx, kube.Query{Labels: agentLabel}, func() {})
	// A cache keeps what it last saw when the API server goes away, which would look like a quiet cluster.
	var probe step.Pace
	probe.Due(10 * time.Second)
	kept := c.keptTurns(ctx)
	for err == nil && step.Pause(ctx, nil, interval) {
		if probe.Due(10 * time.Second) {
			if _, err := c.Client.Nodes.Count(ctx); err != nil {
				return cmp.Or(ctx.Err(), explain(err, "list", ""))
			}
			kept = c.keptTurns(ctx)
		}
		all, notListed := nodes.Items()
		known, podsErr := pods.Items()
		if notListed != nil || errors.Is(podsErr, kube.ErrNotListed) {
			continue
		}
		agents, statuses := agentPodsOf(known, podsErr), []api.Status{}
		for _, node := range all {
			statuses = append(statuses, withTurn(statusOf(node, agents.on(node.Name)), kept))
		}
		if !reflect.DeepEqual(statuses, last) {
			last, err = statuses, visit(statuses)
		}
	}
	return cmp.Or(err, ctx.Err())
}

// keptTurns is empty for somebody who may not list Leases.
func (c Cluster) keptTurns(ctx context.Context) map[string]*coordinationv1.Lease {
	kept, _ := turn.Kept(ctx, c.Client.Leases, "")
	return kept
}

func withTurn(status api.Status, kept map[string]*coordinationv1.Lease) api.Status {
	status.KeepsTurn = kept[status.Node] != nil
	return status
}

// Histories returns every node's.
func (c Cluster) Histories(ctx context.Context) (map[string]api.History, error) {
	histories := map[string]api.History{}
	err := c.Client.Nodes.Each(ctx, kube.Query{}, func(node *corev1.Node) bool {
		histories[node.Name] = historyOf(node)
		return true
	})
	return histories, explain(err, "list", "")
}

// Names returns those of the nodes.
func (c Cluster) Names(ctx context.Context) ([]string, error) {
	var names []string
	err := c.Client.Nodes.Each(ctx, kube.Query{}, func(node *corev1.Node) bool {
		names = append(names, node.Name)
		return true
	})
	return names, explain(err, "list", "")
}

// agentPod is the state of the agent's pod on a node. The zero value means that there is none.
type agentPod struct {
	name    string
	running bool
	// unlisted means that the pods could not be listed.
	unlisted bool
}

// agentPods are by node, and nil if they could not be listed.
type agentPods map[string]agentPod

func (all agentPods) on(node string) agentPod {
	if all == nil {
		return agentPod{unlisted: true}
	}
	return all[node]
}

// agentPods returns those of one node, or of all.
func (c Cluster) agentPods(ctx context.Context, node string) agentPods {
	query := kube.Query{Cached: true}
	if node != "" {
		query = kube.PodsOn(node)
	}
	query.Labels = agentLabel
	return agentPodsOf(c.Client.Pods.List(ctx, query))
}

const agentLabel = "app.kubernetes.io/name=nodeagent"

func agentPodsOf(all []*corev1.Pod, err error) agentPods {
	if err != nil {
		return nil
	}
	pods := agentPods{}
	for _, pod := range all {
		found := agentPod{name: pod.Namespace + "/" + pod.Name}
		for _, container := range pod.Status.ContainerStatuses {
			found.running = found.running || container.Name == "agent" && container.State.Running != nil && pod.DeletionTimestamp == nil
		}
		if !pods[pod.Spec.NodeName].running {
			pods[pod.Spec.NodeName] = found
		}
	}
	return pods
}

func statusOf(node *corev1.Node, pod agentPod) api.Status {
	status := api.Status{Node: node.Name, Protection: protectionOf(node, pod), State: api.InService, Agentless: ownnode.WhyNoAgent(node) != ""}
	draining := ownnode.Condition(node, api.ConditionDraining)
	switch outcome := api.Outcome(strings.ToLower(draining.Reason)); {
	case draining.Status == corev1.ConditionTrue:
		status.State, status.Message = api.Draining, draining.Message
	case outcome == api.Drained || outcome == api.Incomplete || outcome == api.Failed || outcome == api.Skipped:
		status.State, status.Outcome, status.Message = api.Out, outcome, draining.Message
	case outcome == api.Cancelled:
		status.State = api.Returning
	case draining.Reason == api.ReasonReturning:
		status.State, status.Message = api.Returning, draining.Message
	case strings.HasPrefix(draining.Message, ownnode.NotBackInFull):
		status.Recovering, status.Message = strings.TrimPrefix(draining.Message, ownnode.NotBackInFull), draining.Message
	case ownnode.IsExcluded(node) && !ownnode.IsControlPlane(node):
		status.Message = "it has the label that excludes it from load balancers"
	}
	// Ready stays true for most of a minute after a power-off.
	status.Off = ownnode.Condition(node, corev1.NodeReady).Status == corev1.ConditionUnknown || status.Protection.Reason == api.ReasonMachineLeaving
	if status.Off && status.State == api.InService {
		status.State = api.Out
	}
	status.StillServing = !status.Off && isStillServing(status, node)
	// The agent may not be there to say so.
	if why := ownnode.LiftedOwn(node); why != "" && status.Outcome == api.Drained {
		status.Outcome, status.Message = api.Incomplete, why
	}
	return status
}

// isStillServing is true of a node whose drain has ended without its leaving, as when no other could take over.
func isStillServing(status api.Status, node *corev1.Node) bool {
	return (status.Outcome == api.Incomplete || status.Outcome == api.Failed) && !ownnode.IsExcluded(node)
}

// protectionOf does not believe a condition whose writer may have gone.
func protectionOf(node *corev1.Node, pod agentPod) api.Protection {
	condition := ownnode.Condition(node, api.ConditionProtected)
	claim, ready := ownnode.ProtectionOf(condition), ownnode.Condition(node, corev1.NodeReady).Status
	switch age := time.Since(condition.LastHeartbeatTime.Time); {
	case condition.Type == "" && pod.name == "":
		return api.Protection{Reason: ReasonNoAgent, Message: cmp.Or(ownnode.WhyNoAgent(node), "no agent has reported from this node")}
	case ready == corev1.ConditionUnknown:
		return api.Protection{Reason: ReasonNotReady, Message: "the node is off or out of reach"}
	case claim.Protected && ready == corev1.ConditionFalse:
		return api.Protection{Reason: ReasonNotReady, Message: "the node is not Ready, so its agent may not be running"}
	case ownnode.IsRenewed(condition) && age > heartbeatLife:
		since := condition.LastHeartbeatTime.UTC().Format(time.RFC3339)
		return api.Protection{Reason: api.ReasonAgentStopped, Message: "the agent on the host has not reported since " + since}
	case ownnode.IsRenewed(condition):
	case pod.name != "" && !pod.running:
		return api.Protection{Reason: api.ReasonAgentStopped, Message: "the agent in the pod " + pod.name + " is not running"}
	case condition.Type == "":
		return api.Protection{Reason: ReasonNoAgent, Message: "the agent in the pod " + pod.name + " has not reported"}
	case claim.Protected && pod.unlisted:
		return api.Protection{Reason: api.ReasonUnknown, Message: "the agent last said protected, and only the permission to list pods would show that it still runs"}
	case claim.Protected && pod.name == "":
		return api.Protection{Reason: api.ReasonAgentStopped, Message: "the agent's pod is gone"}
	}
	return claim
}

// heartbeatLife allows for a slow write, and for clocks that differ a little.
const heartbeatLife = ownnode.RenewEvery + 2*time.Minute

func (c Cluster) whySilent(ctx context.Context, node *corev1.Node) error {
	pod := c.agentPods(ctx, node.Name).on(node.Name)
	text := fmt.Sprintf("the agent on %s does not answer: the node may be off, or the agent may be unable to patch its Node", node.Name)
	switch protection := protectionOf(node, pod); {
	case protection.Reason == ReasonNoAgent && pod.name == "":
		text = fmt.Sprintf("no agent runs on %s: install nodeagent there", node.Name)
	case protection.Reason == ReasonNotReady || protection.Reason == api.ReasonAgentStopped:
		text = fmt.Sprintf("no agent answers on %s: %s", node.Name, protection.Message)
	}
	return sentence{ErrNoAgent, text}
}

// explain rewords the failure of a call about one Node, or about all if name is empty.
func explain(err error, verb, name string) error {
	var unreachable *url.Error
	switch {
	case apierrors.IsNotFound(err) && name != "":
		return sentence{ownnode.ErrNoNode, fmt.Sprintf("the cluster has no node named %s: `kubectl get nodes` lists them", name)}
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), " cannot "+verb+" "):
		return sentence{ErrDenied, fmt.Sprintf("you lack the permission to %s nodes, which this command needs", verb)}
	case apierrors.IsForbidden(err):
		return sentence{ErrDenied, err.Error()}
	case apierrors.IsUnauthorized(err):
		return errors.New("the API server does not accept your credentials: log in again")
	case errors.As(err, &unreachable):
		return fmt.Errorf("the API server cannot be reached: %w", unreachable.Err)
	}
	return err
}
