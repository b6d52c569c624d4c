package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/pods/prestop"
)

// PreStop is the hook that holds the pods which others stop.
type PreStop struct {
	Client *kube.Client
	Node   string
	// Port is zero if the settings turn it off, and Err says why the agent does not get its calls.
	Port int
	Err  error
}

// Check lists the node's workloads that are behind a Service and have no preStop hook at all.
func (p PreStop) Check(ctx context.Context) []api.Check {
	switch {
	case p.Port == 0:
		return preStop.Skip("the settings turn the hook off")
	case p.Err != nil:
		return preStop.Fail(fmt.Sprint("the preStop hook holds no pod: ", p.Err), "free the port or change preStop.port, and see that the kernel has nft_redir")
	}
	var bare []*corev1.Pod
	err := p.Client.Pods.Each(ctx, kube.PodsOn(p.Node), func(pod *corev1.Pod) bool {
		if pod.Namespace != metav1.NamespaceSystem && !slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Lifecycle != nil && c.Lifecycle.PreStop != nil }) {
			bare = append(bare, pod)
		}
		return true
	})
	if err == nil {
		bare, err = prestop.BehindServices(ctx, p.Client, bare)
	}
	if err != nil {
		return preStop.Skip(fmt.Sprint("the pods and Services cannot be listed: ", err))
	}
	var names []string
	for _, pod := range bare {
		names = append(names, kube.WorkloadOf(pod))
	}
	if slices.Sort(names); len(names) > 0 {
		return preStop.Warn("a rollout or kubectl drain loses requests of workloads with no preStop hook: "+strings.Join(slices.Compact(names), ", "), prestop.Fix)
	}
	return preStop.Pass("every pod behind a Service has a preStop hook, apart from any in kube-system")
}
