package recovery

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/drain"
	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

const never = 1000

func TestWhenANodeHasRecovered(t *testing.T) {
	entrance, broken := ledger.Entry{Kind: ledger.KindEntrance, Name: "web"}, ledger.Entry{Workload: "shop/logs", WasNotReady: true}
	// The times are seconds from the undo.
	for name, c := range map[string]struct {
		before                 []ledger.Entry
		node, pod, clients, at int
		released               bool
	}{
		"with nothing to wait for":       {at: 2},
		"once it is Ready":               {node: 7, at: 7},
		"once its pod is":                {pod: 90, at: 90},
		"unless that was broken":         {before: []ledger.Entry{broken}, pod: never, at: 2},
		"or somebody releases it":        {pod: never, released: true, at: 0},
		"once clients come":              {before: []ledger.Entry{entrance}, clients: 12, at: 12},
		"or a balancer has had its time": {before: []ledger.Entry{entrance}, clients: never, at: 30},
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			after := func(seconds int) bool { return time.Since(began) >= time.Duration(seconds)*time.Second }
			pods := func() []*corev1.Pod {
				pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "logs"}, Spec: corev1.PodSpec{RestartPolicy: corev1.RestartPolicyAlways}}
				if after(c.pod) {
					pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
				}
				return []*corev1.Pod{pod, {Spec: corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever}}}
			}
			busy := func() []string { return map[bool][]string{true: {"web"}}[after(c.clients)] }
			w := &Watcher{
				Drains:  func() drain.Snapshot { return drain.Snapshot{Last: &api.Drain{Ledger: c.before}} },
				Changed: new(step.Signal), Journal: journal.Open(t.TempDir(), slog.New(slog.DiscardHandler)), HealthyAfter: 30 * time.Second,
				GiveBackTurn: func(context.Context) error { return nil },
				IsReady:      func() bool { return after(c.node) },
				Watch: func(context.Context) (func() ([]*corev1.Pod, error), func() []string) {
					return func() ([]*corev1.Pod, error) { return pods(), nil }, busy
				},
			}
			w.Journal.Update(func(r *journal.Record) { r.Recovering = true })
			if c.released {
				w.Release()
			}
			go w.Run(t.Context())
			for synctest.Wait(); w.Waiting() != "" && !after(never); synctest.Wait() {
				time.Sleep(time.Second)
			}
			if took := time.Since(began); took != time.Duration(c.at)*time.Second {
				t.Errorf("%s: after %s, want %d s", name, took, c.at)
			}
		})
	}
}
