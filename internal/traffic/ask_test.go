package traffic

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/disconnect/ask"
	"github.com/nodeagent/nodeagent/internal/drain/ledger"
)

// rounds records when clients were to be asked, in whole seconds from the rig's start.
type rounds struct {
	rig    *rig
	ctx    context.Context
	at     []int
	result ask.Result
}

func (r *rig) recordRounds() *rounds {
	all := &rounds{rig: r}
	r.node.Watcher.options.Asker = func(ctx context.Context) Request {
		all.ctx = ctx
		all.Renew()
		return all
	}
	return all
}

func (*rounds) Offer(*conntrack.Flow) {}
func (r *rounds) Renew()              { r.at = append(r.at, int(time.Since(r.rig.began).Seconds())) }
func (r *rounds) Result() ask.Result  { return r.result }

func (r *rounds) want(at ...int) {
	r.rig.t.Helper()
	if !slices.Equal(r.at, at) {
		r.rig.t.Errorf("clients were asked at %v s, want %v", r.at, at)
	}
}

const busyTraffic = 10 * time.Millisecond

func TestClientsAreAskedOnceNewConnectionsHaveStopped(t *testing.T) {
	scenario(t, func(r *rig) {
		asked := r.recordRounds()
		asked.result.Asked = 40
		r.arrivals(busyTraffic, 0, 10, 17)
		answers := r.wantDrainedAt(17)
		asked.want(15)
		if done := answers[len(answers)-1].Text; !strings.Contains(done, "40 connections asked to leave") || r.watches[0].OnInUse == nil {
			t.Errorf("the step says %q, or the readings offer no connection", done)
		}
	})
}

func TestOnlyAForcedDrainAsksWhileNewConnectionsArrive(t *testing.T) {
	for forced, want := range map[bool][]int{true: {76, 86, 96}, false: nil} {
		scenario(t, func(r *rig) {
			asked := r.recordRounds()
			r.arrivals(busyTraffic, 0, 999, 999)
			r.drain(r.deadlines(100, forced))
			asked.want(want...)
		})
	}
}

func TestClientsThatKeepComingBackAreAskedOnlyAFewTimes(t *testing.T) {
	scenario(t, func(r *rig) {
		asked := r.recordRounds()
		r.table = func(conntrack.Watch) conntrack.Summary { return conntrack.Summary{InUse: 1, LastArrival: time.Now()} }
		r.drain(r.deadlines(600, false))
		asked.want(120, 130, 140, 150)
	})
}

func TestAskingEndsWithTheRemoval(t *testing.T) {
	scenario(t, func(r *rig) {
		asked := r.recordRounds()
		r.arrivals(busyTraffic, 0, 0, 999)
		r.drain(r.deadlines(20, false))
		r.removedAt = time.Time{}
		r.drain(r.deadlines(40, false))
		if asked.want(5); asked.ctx.Err() == nil || r.watches[0].OnInUse != nil {
			t.Error("clients are still being asked")
		}
	})
}

func TestOnePodOnAnyNodeCanForbidEdits(t *testing.T) {
	for name, c := range map[string]struct {
		value    string
		failures int
		want     []int
	}{"allowed": {"true", 0, []int{5}}, "forbidden": {"false", 0, nil}, "misspelt": {"no", 0, nil}, "listed late": {"true", 2, []int{15}}} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(r *rig) {
				asked := r.recordRounds()
				r.services[0].Selector = map[string]string{"app": "web"}
				r.node.EachPod = func(_ context.Context, _ string, _ map[string]string, visit func(*corev1.Pod) bool) error {
					if c.failures--; c.failures >= 0 {
						return errors.New("no answer")
					}
					annotated := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{EditAnnotation: c.value}}}
					_ = visit(annotated) && visit(new(corev1.Pod))
					return nil
				}
				r.arrivals(busyTraffic, 0, 0, 999)
				r.drain(r.deadlines(60, false))
				asked.want(c.want...)
			})
		})
	}
}

func TestAPodCanForbidEditsAtItsHostPort(t *testing.T) {
	scenario(t, func(r *rig) {
		asked := r.recordRounds()
		r.services, r.targeted = nil, []uint16{80}
		r.pods = []*corev1.Pod{{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{EditAnnotation: "false"}}, Spec: corev1.PodSpec{HostNetwork: true}}}
		r.arrivals(busyTraffic, 0, 0, 999)
		r.drain(r.deadlines(20, false))
		asked.want()
		r.pods = nil
		r.drain(r.deadlines(40, false))
		if len(asked.at) != 1 {
			t.Errorf("without that pod, clients were asked at %v s", asked.at)
		}
	})
}

func TestWhatGoesWrongInAskingIsReported(t *testing.T) {
	scenario(t, func(r *rig) {
		r.recordRounds().result = ask.Result{Cut: 1, Err: errors.New("no queue")}
		r.arrivals(busyTraffic, 0, 0, 8)
		r.wantDrainedAt(8)
		synctest.Wait()
		r.wantNote("could not be asked to leave: no queue")
		r.wantLedger(ledger.ConnectionsCut)
	})
}

func TestOldConnectionsAreAskedAsATrial(t *testing.T) {
	for name, c := range map[string]struct {
		nodes, comeBack int
		asked           []int
		drainedAt       float64
	}{
		"none comes back":                {3, 0, []int{20}, 26},
		"some come back":                 {3, 13, []int{20, 120}, 121},
		"too few for so large a cluster": {6, 0, []int{120}, 121},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(r *rig) {
				asked := r.recordRounds()
				asked.result.Asked = 40
				r.node.CountNodes = func(context.Context) (int, error) { return c.nodes, nil }
				r.table = func(conntrack.Watch) conntrack.Summary {
					s := conntrack.Summary{InUse: 40, UsualGap: time.Millisecond, LastArrival: r.at(-100)}
					for round, at := range asked.at {
						if left := r.at(float64(at + 1)); time.Now().Before(left) {
							break
						} else if s.InUse = 0; round == 0 && c.comeBack > 0 {
							s.InUse, s.LastArrival = c.comeBack, left
						}
					}
					return s
				}
				r.wantDrainedAt(c.drainedAt)
				asked.want(c.asked...)
			})
		})
	}
}
