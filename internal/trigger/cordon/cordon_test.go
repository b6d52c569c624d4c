package cordon

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/node"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// markedNode is both ends of a Trigger: the Node that it follows, and its inbox.
type markedNode struct {
	node    atomic.Pointer[corev1.Node]
	changed step.Signal

	mu    sync.Mutex
	heard []string
}

// mark takes words: cordon, own (the cordon is the agent's), or a taint's key.
func (m *markedNode) mark(words string) {
	n := &corev1.Node{}
	for word := range strings.FieldsSeq(words) {
		switch word {
		case "cordon":
			n.Spec.Unschedulable = true
		case "own":
			n.Annotations = map[string]string{node.CordonedAnnotation: "now"}
		default:
			n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: word})
		}
	}
	m.node.Store(n)
	m.changed.Wake()
}

func (m *markedNode) Get() (*corev1.Node, error) { return m.node.Load(), nil }

func (m *markedNode) Follow(ctx context.Context, visit func(*corev1.Node) bool) {
	for {
		if changed := m.changed.Next(); !visit(m.node.Load()) || !step.Pause(ctx, changed, time.Hour) {
			return
		}
	}
}

func (m *markedNode) Notify(n trigger.Notice)        { m.hear("+" + string(n.Source)) }
func (m *markedNode) Withdraw(source trigger.Source) { m.hear("-" + string(source)) }

func (m *markedNode) hear(more ...string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.heard = append(m.heard, more...)
	return strings.Join(m.heard, " ")
}

func TestTriggerFollowsOtherPeoplesMarks(t *testing.T) {
	const atStart = "-cordon -taint"
	on := config.Triggers{Cordon: true, Taints: []string{"leaving", corev1.TaintNodeUnschedulable}}
	for name, c := range map[string]struct {
		settings config.Triggers
		marks    []string
		apart    time.Duration
		want     string
	}{
		"off unless configured":       {config.Default().Triggers, []string{"", "cordon leaving"}, time.Minute, atStart},
		"a cordon comes and goes":     {on, []string{"", "cordon", "cordon other", ""}, time.Minute, atStart + " +cordon -cordon"},
		"a taint comes and goes":      {on, []string{"", "other", "leaving", "other"}, time.Minute, atStart + " +taint -taint"},
		"a mark from before a start":  {on, []string{"leaving"}, time.Minute, "+taint -cordon"},
		"the agent's own cordon":      {on, []string{"", "cordon own " + corev1.TaintNodeUnschedulable}, time.Minute, atStart},
		"one mark for another":        {on, []string{"", "cordon", "leaving"}, time.Minute, atStart + " +cordon +taint -cordon"},
		"a mark that goes in a blink": {on, []string{"", "cordon", ""}, 500 * time.Millisecond, atStart},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := &markedNode{}
				for i, marks := range c.marks {
					if m.mark(marks); i == 0 {
						go Trigger{Self: m, Settings: c.settings}.Watch(t.Context(), m)
					}
					time.Sleep(c.apart)
				}
				time.Sleep(time.Minute)
				if got := m.hear(); got != c.want {
					t.Errorf("got %q, want %q", got, c.want)
				}
			})
		})
	}
}
