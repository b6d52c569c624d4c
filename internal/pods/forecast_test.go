package pods

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/kubeproxy"
	"github.com/nodeagent/nodeagent/internal/traffic"
)

// foresee checks each pod's "order method name", and that no pod was changed.
func (w *world) foresee(want ...string) []*Forecast {
	w.t.Helper()
	w.restart()
	version := w.api.version
	forecasts, err := w.mover.Foresee(w.t.Context(), w.deadlines)
	var got []string
	for _, f := range forecasts {
		got = append(got, fmt.Sprint(f.Order, " ", f.Method, " ", f.Pod.Name))
	}
	w.want(err == nil && slices.Equal(got, want), fmt.Sprintf("%q, got %q (%v)", want, got, err))
	w.want(w.api.version == version, "no write")
	return forecasts
}

func (w *world) wantRisk(f *Forecast, text string) {
	w.t.Helper()
	w.want(strings.Contains(strings.Join(f.Risks, "\n"), text), fmt.Sprintf("the risk %q, got %q", text, f.Risks))
}

func unlabelled(pod *corev1.Pod) { pod.Labels = nil }

func startedInASecond(pod *corev1.Pod) { pod.CreationTimestamp.Time = time.Now().Add(-time.Second) }

func TestForecastOfAMixedNode(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(1, "web")
		w.edit("web", startedInASecond)
		w.deployDB(here, there, here)
		w.edit("db-2", startedInASecond)
		w.add("job", here, ownedBy("Job"), unlabelled)
		w.add("dns", here, ownedBy("Job"), unlabelled, func(pod *corev1.Pod) { pod.Spec.Priority = new(int32(systemCritical)) })
		w.add("logs", here, ownedBy("DaemonSet"), unlabelled)
		w.add("bare", here, unlabelled, func(pod *corev1.Pod) { pod.OwnerReferences = nil })
		going := []string{"1 one at a time db-2", "1 evict job", "1 replace first web", "2 one at a time db-0", "3 evict dns"}
		forecasts := w.foresee(slices.Concat(going, []string{"0 stay bare", "0 stay logs"})...)
		w.want(forecasts[3].After == "db-2" && forecasts[4].After == "the other pods", "what each waits for")
		for _, f := range forecasts {
			w.want(len(f.Risks) == 0, fmt.Sprint("no risk, got ", f.Risks))
		}
		// web starts, leaves kube-proxy and stops, and only then does dns stop.
		total, slowest := Estimate(forecasts, Timing{Quiet: func(entrance traffic.Entrance) time.Duration { return entrance.Settle }})
		w.want(total == time.Second+traffic.KubeProxySettle+2*usualExit && slowest.Pod.Name == "dns", fmt.Sprint("another time than ", total))

		w.deadlines.Permanent = true
		w.foresee(slices.Concat([]string{"1 evict bare"}, going, []string{"0 stay logs"})...)
	})
}

func TestForecastOfMembersThatCannotMove(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployDB(here, here, there)
		w.pin("db-0", "db-1")
		w.wantRisk(w.foresee("1 one at a time db-1", "0 stay db-0")[0], "is down until the node returns")
		w.restart()
		w.move(10 * time.Second)
		w.wantStopped("db-1")
	})
	inWorld(t, func(w *world) {
		w.deployDB(here, there)
		w.edit("db-1", notReady)
		w.wantRisk(w.foresee("1 one at a time db-0")[0], "is held by the member db-1")
	})
}

func TestForecastOfALocalService(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(1, "web")
		w.edit("web", startedInASecond)
		w.services[0].Local, w.services[0].Entrances = true, []kubeproxy.Entrance{{Port: 30080}}
		forecasts := w.foresee("1 replace first web")
		w.mover.HealthyAfter = 30 * time.Second
		w.want(w.mover.SuccessorWait(forecasts, nil) == 31*time.Second, "a wait for a balancer that cannot be asked")
		w.want(w.mover.SuccessorWait(forecasts, []uint16{30080}) == time.Second, "a wait for the pod alone")

		w.add("other", there)
		forecasts = w.foresee("1 replace first web")
		w.want(w.mover.SuccessorWait(forecasts, nil) == 0, "no wait beside a Ready pod elsewhere")
	})
}
