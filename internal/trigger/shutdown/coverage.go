package shutdown

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/pods/prestop"
)

// rereadEvery paces the reads of what is not watched: kubelet's settings, and the Services.
const rereadEvery = 5 * time.Minute

// coverage is how far the preStop hook holds the node's pods in kubelet's shutdown.
type coverage struct {
	bands bands
	// gates has, for each band, how long a DaemonSet's pod with the hook keeps kubelet from the next one.
	gates map[int]time.Duration
	// occupied are the bands that have a running pod.
	occupied map[int]bool
	listed   bool
	// lacking are the pods behind Services that nothing holds.
	lacking []string
}

func (c coverage) heldBefore(pod *corev1.Pod) (sum time.Duration) {
	for lower := range c.bands.of(pod) {
		sum += c.gates[lower]
	}
	return sum
}

// startsBy is the latest that kubelet gets to the pod's band.
func (c coverage) startsBy(pod *corev1.Pod) (sum time.Duration) {
	for lower := range c.bands.of(pod) {
		if c.occupied[lower] {
			sum += cmp.Or(c.gates[lower], c.bands[lower].period)
		}
	}
	return sum
}

// exposed sets the gates, and returns the Ready pods that kubelet would stop at once.
func (c *coverage) exposed(pods []*corev1.Pod, holds func(*corev1.Pod) bool) []*corev1.Pod {
	c.gates, c.occupied = map[int]time.Duration{}, map[int]bool{}
	for _, pod := range pods {
		if !kube.IsFinished(pod) {
			c.occupied[c.bands.of(pod)] = true
		}
		if owner := metav1.GetControllerOf(pod); owner != nil && owner.Kind == "DaemonSet" && pod.Status.Phase == corev1.PodRunning && holds(pod) {
			c.gates[c.bands.of(pod)] = max(c.gates[c.bands.of(pod)], c.bands.mayHold(pod, false))
		}
	}
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !kube.IsReady(pod) || holds(pod) || c.heldBefore(pod) > 0 })
}

// Follow keeps the coverage up to date. It makes no call while kubelet's graceful shutdown is off.
func (k *Kubelet) Follow(ctx context.Context) {
	for ctx.Err() == nil {
		k.Lock.Changed.Follow(ctx, func() bool { return !k.Lock.Status().KubeletInhibits })
		k.followWhileOn(ctx)
	}
}

func (k *Kubelet) followWhileOn(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var changed step.Signal
	cache := k.Client.Pods.Cache(ctx, kube.PodsOn(k.Self.Name), changed.Wake)
	var c coverage
	var due, bandsDue step.Pace
	retry := step.Backoff{First: 2 * time.Second, Longest: rereadEvery}
	var last string
	for ctx.Err() == nil && k.Lock.Status().KubeletInhibits {
		woken, reread, rest := changed.Next(), due.Due(rereadEvery), time.Minute
		if k.Begun() { // the drain goes by what was there
			step.Pause(ctx, nil, time.Second)
			continue
		}
		if c.bands == nil {
			rest = 10 * time.Second
		}
		if reread || c.bands == nil && bandsDue.Due(0) {
			c.bands = k.readBands(ctx, c.bands)
			bandsDue.Due(retry.Next())
		}
		pods, err := cache.Items()
		exposed := c.exposed(pods, k.Holds)
		if now := fmt.Sprint(namesOf(exposed)); err == nil && (reread || now != last) {
			if exposed, err = prestop.BehindServices(ctx, k.Client, exposed); err == nil {
				c.listed, c.lacking, last = true, namesOf(exposed), now
			}
		}
		if err != nil {
			rest = 5 * time.Second
		}
		k.publish(c)
		step.Pause(ctx, woken, rest)
		step.Pause(ctx, nil, time.Second) // a rollout is one change
	}
}

func namesOf(pods []*corev1.Pod) (names []string) {
	for _, pod := range pods {
		names = append(names, pod.Namespace+"/"+pod.Name)
	}
	return names
}

func (k *Kubelet) readBands(ctx context.Context, before bands) bands {
	self, err := k.Self.Await(ctx)
	var configz []byte
	if err == nil {
		configz, err = k.Client.KubeletConfig(ctx, self)
	}
	var read bands
	if err == nil {
		read, err = parseBands(configz)
	}
	if err == nil {
		return read
	}
	if !k.coverage().listed && ctx.Err() == nil {
		k.Log.Warn(fmt.Sprint("assuming that kubelet gives pods ", assumedPeriod, " in a shutdown, as its settings cannot be read"), "cause", err)
	}
	return before
}

func (k *Kubelet) publish(c coverage) {
	k.mu.Lock()
	old := k.known
	k.known = c
	k.mu.Unlock()
	if c.listed != old.listed || !slices.Equal(c.lacking, old.lacking) || !slices.Equal(c.bands, old.bands) {
		k.Lock.Changed.Wake()
	}
	if len(c.lacking) > 0 && len(old.lacking) == 0 {
		k.Events.Warn("KubeletGracefulShutdown", k.Problem()+": "+prestop.Fix)
	}
}
