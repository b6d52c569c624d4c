package api

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// Plan is what a requested drain would do if it began now. Making one changes nothing.
type Plan struct {
	Node string    `json:"node"`
	Made time.Time `json:"made"`
	// Skipped says why the node would not be drained at all.
	Skipped string `json:"skipped,omitempty"`
	// Cordon and Label say whether the node would be cordoned, and excluded from balancers.
	Cordon bool `json:"cordon"`
	Label  bool `json:"label"`
	// ExpectedSeconds holds if the balancers stop sending at once, and SlowSeconds if they take
	// their whole settle time. Slowest names what takes longest.
	ExpectedSeconds int    `json:"expectedSeconds"`
	SlowSeconds     int    `json:"slowSeconds"`
	Slowest         string `json:"slowest,omitempty"`
	TimeoutSeconds  int    `json:"timeoutSeconds"`

	Balancers []PlannedBalancer `json:"balancers"`
	// Entrances has the busiest first. MoreEntrances counts those that are left out.
	Entrances     []PlannedEntrance `json:"entrances"`
	MoreEntrances int               `json:"moreEntrances,omitempty"`
	// Pods are in the order that they go, with those that stay at the end.
	Pods []PlannedPod `json:"pods"`
	// Risks are those of the node and its balancers. Each pod has its own.
	Risks []string `json:"risks"`
	// Shortened means that texts, risks or balancers were cut to make the plan fit.
	Shortened bool `json:"shortened,omitempty"`
}

// PlannedBalancer is a group of targets that holds the node or some of its pods.
type PlannedBalancer struct {
	Provider string `json:"provider"`
	Name     string `json:"name"`
	// Ports are the node's own that it targets, and Pods counts the node's pods among its targets.
	Ports            []uint16 `json:"ports,omitempty"`
	Pods             int      `json:"pods,omitempty"`
	HealthyElsewhere int      `json:"healthyElsewhere"`
	// Stays means that the node would not leave it.
	Stays         bool `json:"stays,omitempty"`
	SettleSeconds int  `json:"settleSeconds"`
}

// PlannedEntrance is a port by which clients come in, and its traffic now.
type PlannedEntrance struct {
	Name string `json:"name"`
	// PerSecond counts new connections.
	PerSecond float64 `json:"perSecond"`
	InUse     int     `json:"inUse"`
	Idle      int     `json:"idle"`
	// QuietSeconds is the silence that would prove it drained.
	QuietSeconds int `json:"quietSeconds"`
	// StoppedBy says what would stop the clients of a busy port of the node.
	StoppedBy string `json:"stoppedBy,omitempty"`
	// LabelOnly means that nothing would, unless their balancer follows the exclusion label.
	LabelOnly bool `json:"labelOnly,omitempty"`
}

// PlannedPod is what would happen to one pod.
type PlannedPod struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Method is one of the constants below.
	Method string `json:"method"`
	// Why completes "as ...": why it stays, or why it is not replaced first.
	Why string `json:"why,omitempty"`
	// Order counts from 1, and a pod that stays has none. After is what it waits for to go first.
	Order int    `json:"order,omitempty"`
	After string `json:"after,omitempty"`
	// LeavesServices means that it is taken out of its Services before it gets SIGTERM.
	LeavesServices bool `json:"leavesServices,omitempty"`
	// Controller is the kind of its controller, and is empty if it has none. A static pod's is Node.
	Controller string `json:"controller,omitempty"`
	EmptyDir   bool   `json:"emptyDir,omitempty"`
	Finished   bool   `json:"finished,omitempty"`
	// Risks each complete a sentence that starts with the pod's name.
	Risks []string `json:"risks,omitempty"`
}

// The methods of a PlannedPod.
const (
	MethodReplaceFirst = "replace first"
	MethodOneAtATime   = "one at a time"
	MethodEvict        = "evict"
	MethodStay         = "stay"
)

// Key is namespace/name.
func (p PlannedPod) Key() string { return p.Namespace + "/" + p.Name }

// Duration completes "a drain ...".
func (p Plan) Duration() string {
	seconds := func(n int) time.Duration { return time.Duration(n) * time.Second }
	if p.ExpectedSeconds >= p.TimeoutSeconds {
		return fmt.Sprintf("would not finish within its timeout of %s", seconds(p.TimeoutSeconds))
	}
	text := fmt.Sprintf("should take about %s", seconds(p.ExpectedSeconds))
	if p.SlowSeconds >= p.TimeoutSeconds {
		return fmt.Sprintf("%s, or its whole timeout of %s if the balancers are slow to let go", text, seconds(p.TimeoutSeconds))
	}
	if p.SlowSeconds > p.ExpectedSeconds {
		text += fmt.Sprintf(", or up to %s if the balancers are slow to let go", seconds(p.SlowSeconds))
	}
	return fmt.Sprintf("%s; its timeout is %s", text, seconds(p.TimeoutSeconds))
}

// Summary completes "the agent would ...".
func (p Plan) Summary() string {
	if p.Skipped != "" {
		return "do nothing, as " + p.Skipped
	}
	var acts []string
	if p.Cordon {
		acts = append(acts, "cordon the node")
	}
	if p.Label {
		acts = append(acts, "set the exclusion label")
	}
	left := slices.DeleteFunc(slices.Clone(p.Balancers), func(b PlannedBalancer) bool { return b.Stays })
	moved := slices.DeleteFunc(slices.Clone(p.Pods), func(pod PlannedPod) bool { return pod.Method == MethodStay })
	acts = append(acts, "leave "+step.Count(len(left), "balancer"), fmt.Sprintf("move %d of %s", len(moved), step.Count(len(p.Pods), "pod")))
	return fmt.Sprintf("%s and wait for %s; that %s", strings.Join(acts, ", "), step.Count(len(p.Entrances)+p.MoreEntrances, "entrance"), p.Duration())
}

// AllRisks returns the node's risks and then the pods', each as a sentence.
func (p Plan) AllRisks() []string {
	risks := slices.Clone(p.Risks)
	for _, pod := range p.Pods {
		for _, risk := range pod.Risks {
			risks = append(risks, pod.Key()+" "+risk)
		}
	}
	return risks
}

// MaxPlanSize is the JSON that fits in an annotation of the Node, with room to spare.
const MaxPlanSize = 56 << 10

// Fit returns the plan with its texts and lists cut as far as MaxPlanSize needs. It keeps every
// pod, so that of a node with many hundreds can still be larger.
func (p Plan) Fit() Plan {
	for _, limit := range []struct{ chars, items int }{{600, 200}, {200, 40}, {60, 20}, {0, 10}} {
		if encoded, _ := json.Marshal(p); len(encoded) <= MaxPlanSize {
			break
		}
		p.Shortened = true
		p.Balancers, p.Risks = p.Balancers[:min(len(p.Balancers), 2*limit.items)], clipAll(p.Risks, limit.items, max(limit.chars, 200))
		p.Pods = slices.Clone(p.Pods)
		for i := range p.Pods {
			pod := &p.Pods[i]
			pod.Why, pod.Risks = Clip(pod.Why, limit.chars), clipAll(pod.Risks, limit.chars, limit.chars)
			pod.After = Clip(pod.After, limit.chars)
		}
	}
	return p
}

func clipAll(texts []string, items, chars int) []string {
	clipped := slices.Clone(texts[:min(len(texts), items)])
	for i := range clipped {
		clipped[i] = Clip(clipped[i], chars)
	}
	return clipped
}
