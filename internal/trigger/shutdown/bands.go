package shutdown

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/pods/prestop"
)

const (
	// systemCritical is the priority from which pods share shutdownGracePeriodCriticalPods.
	systemCritical = 2_000_000_000
	// assumedPeriod is the shortest that a platform gives ordinary pods.
	assumedPeriod = 15 * time.Second
)

// A band is the pods from a priority up, and the time that kubelet gives them.
type band struct {
	priority int32
	period   time.Duration
}

// bands are in the order in which kubelet stops them. They are nil if they are not known.
type bands []band

// parseBands takes the reply of kubelet's /configz.
func parseBands(configz []byte) (all bands, err error) {
	var reply struct {
		Config struct {
			Total      metav1.Duration `json:"shutdownGracePeriod"`
			Critical   metav1.Duration `json:"shutdownGracePeriodCriticalPods"`
			ByPriority []struct {
				Priority int32 `json:"priority"`
				Seconds  int32 `json:"shutdownGracePeriodSeconds"`
			} `json:"shutdownGracePeriodByPodPriority"`
		} `json:"kubeletconfig"`
	}
	if err := json.Unmarshal(configz, &reply); err != nil {
		return nil, err
	}
	c := reply.Config
	for _, b := range c.ByPriority {
		all = append(all, band{b.Priority, time.Duration(b.Seconds) * time.Second})
	}
	if all == nil {
		all = bands{{0, c.Total.Duration - c.Critical.Duration}, {systemCritical, c.Critical.Duration}}
	}
	if all.total() <= 0 || slices.ContainsFunc(all, func(b band) bool { return b.period < 0 }) {
		return nil, errors.New("they name no period")
	}
	slices.SortFunc(all, func(a, b band) int { return cmp.Compare(a.priority, b.priority) })
	return all, nil
}

func (all bands) total() (sum time.Duration) {
	for _, b := range all {
		sum += b.period
	}
	return sum
}

// of returns the index of a pod's band. A priority below the lowest band's belongs to that.
func (all bands) of(pod *corev1.Pod) (index int) {
	var priority int32
	if pod != nil && pod.Spec.Priority != nil {
		priority = *pod.Spec.Priority
	}
	for i, b := range all {
		if b.priority <= priority {
			index = i
		}
	}
	return index
}

// mayHold leaves the application a quarter of the pod's time, or 5 s if that is more, and never more than it had
// before the hook. One that has no clients, and did not ask for the hook, keeps all that it had.
func (all bands) mayHold(pod *corev1.Pod, hasClients bool) time.Duration {
	period := assumedPeriod
	if all != nil {
		period = all[all.of(pod)].period
	}
	own, injected := period, false
	if pod != nil {
		period = min(period, prestop.Grace(pod))
		own, injected = prestop.OwnGrace(pod)
	}
	if injected && !hasClients {
		return max(period-own, 0)
	}
	return period - min(max(period/4, 5*time.Second), period/2, own)
}
