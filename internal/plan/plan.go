package plan

import (
	"cmp"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/doctor"
	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/pods"
)

// listedEntrances is enough to show where the traffic is. A cluster can have thousands.
const listedEntrances = 20

// emptyPlan has lists that are empty and not null, for the sake of scripts. skipped says why the node is exempt, if it is.
func emptyPlan(node, skipped string) api.Plan {
	return api.Plan{
		Node: node, Made: time.Now(), Skipped: skipped,
		Balancers: []api.PlannedBalancer{}, Entrances: []api.PlannedEntrance{}, Pods: []api.PlannedPod{}, Risks: []string{},
	}
}

func seconds(d time.Duration) int { return int(d.Round(time.Second).Seconds()) }

func (f *findings) plan(node string) api.Plan {
	plan := emptyPlan(node, "")
	plan.Cordon, plan.Label = f.Cordon, f.balancers.Label
	expected, slowest := f.duration(f.quietIfPrompt)
	slow, _ := f.duration(f.quietIfSlow)
	plan.ExpectedSeconds, plan.SlowSeconds, plan.Slowest, plan.TimeoutSeconds = seconds(expected), seconds(slow), slowest, seconds(f.timeout())

	for _, g := range f.balancers.Groups {
		if len(g.Members) > 0 {
			plan.Balancers = append(plan.Balancers, api.PlannedBalancer{
				Provider: g.Provider, Name: g.Name, Ports: g.Ports, Pods: g.Pods,
				HealthyElsewhere: g.HealthyElsewhere, Stays: g.Stays, SettleSeconds: seconds(g.Settle),
			})
		}
	}
	plan.Entrances = f.plannedEntrances()
	if ports := doctor.LabelOnly(plan.Entrances); len(ports) > 0 {
		plan.Risks = append(plan.Risks, ledger.WithFix(doctor.LabelOnlyRisk(ports), doctor.LabelOnlyFix))
	}
	if more := len(plan.Entrances) - listedEntrances; more > 0 {
		plan.Entrances, plan.MoreEntrances = plan.Entrances[:listedEntrances], more
	}
	for _, pod := range f.pods {
		plan.Pods = append(plan.Pods, plannedPod(pod))
	}
	plan.Risks = append(plan.Risks, f.Notes.Lines()...)
	return plan
}

// plannedEntrances has the busiest first.
func (f *findings) plannedEntrances() []api.PlannedEntrance {
	planned, removals := make([]api.PlannedEntrance, 0, len(f.samples)), f.Balancers.NodeRemovals()
	for i, entrance := range slices.Concat(f.entrances, f.podEntrances) {
		sample := f.samples[entrance.Name]
		e := api.PlannedEntrance{
			Name: entrance.Name, PerSecond: math.Round(100*sample.PerSecond) / 100, InUse: sample.InUse, Idle: sample.Idle, QuietSeconds: seconds(sample.Quiet),
		}
		if i < len(f.entrances) && (sample.PerSecond > 0 || sample.InUse > 0) {
			e.StoppedBy, e.LabelOnly = f.Entrances.StoppedBy(entrance, sample, f.nodeChecks, removals)
		}
		planned = append(planned, e)
	}
	slices.SortFunc(planned, func(a, b api.PlannedEntrance) int {
		return cmp.Or(cmp.Compare(b.PerSecond, a.PerSecond), b.InUse-a.InUse, b.QuietSeconds-a.QuietSeconds, cmp.Compare(a.Name, b.Name))
	})
	return planned
}

func plannedPod(f *pods.Forecast) api.PlannedPod {
	return api.PlannedPod{
		Namespace: f.Pod.Namespace, Name: f.Pod.Name, Method: string(f.Method), Why: f.Why, Order: f.Order, After: f.After,
		LeavesServices: f.LeavesServices, Controller: f.Controller, Finished: kube.IsFinished(f.Pod), Risks: f.Risks,
		EmptyDir: slices.ContainsFunc(f.Pod.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil }),
	}
}
