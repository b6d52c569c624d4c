package shutdown

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/pods/prestop"
)

const (
	kOps  = `{"kubeletconfig": {"shutdownGracePeriod": "30s", "shutdownGracePeriodCriticalPods": "10s"}}`
	eks   = `{"kubeletconfig": {"shutdownGracePeriod": "2m30s", "shutdownGracePeriodCriticalPods": "30s"}}`
	gated = `{"kubeletconfig": {"shutdownGracePeriod": "0s", "shutdownGracePeriodByPodPriority": [
		{"priority": 0, "shutdownGracePeriodSeconds": 20}, {"priority": -1000, "shutdownGracePeriodSeconds": 200}]}}`
)

// readyPod has the hook if own is not zero.
func readyPod(name, kind string, priority int32, own int64) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, OwnerReferences: []metav1.OwnerReference{{Kind: kind, Controller: new(true)}}}}
	pod.Spec.Priority, pod.Status.Phase = &priority, corev1.PodRunning
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	if own > 0 {
		pod.Annotations, pod.Spec.TerminationGracePeriodSeconds = map[string]string{prestop.OwnGraceAnnotation: fmt.Sprint(own)}, new(own+120)
	}
	return pod
}

func mustParse(t *testing.T, configz string) bands {
	all, err := parseBands([]byte(configz))
	if err != nil {
		t.Fatal(err)
	}
	return all
}

func TestHowLongAPodMayBeHeld(t *testing.T) {
	for _, c := range []struct {
		bands    bands
		priority int32
		own      int64
		want     time.Duration
	}{
		{mustParse(t, kOps), 0, 30, 15}, {mustParse(t, kOps), -5, 2, 18}, {mustParse(t, kOps), systemCritical, 30, 5},
		{mustParse(t, eks), 1000, 30, 90}, {mustParse(t, gated), -1000, 30, 120}, {mustParse(t, gated), 7, 30, 15}, {nil, 0, 30, 10},
	} {
		if got := c.bands.mayHold(readyPod("a", "", c.priority, c.own), true); got != c.want*time.Second {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestOnlyAStayingPodOfAnEarlierBandCoversOthers(t *testing.T) {
	holds := func(pod *corev1.Pod) bool { return len(pod.Annotations) > 0 }
	for name, c := range map[string]struct {
		configz string
		holder  *corev1.Pod
		want    []string
	}{
		"a pod that moves":        {kOps, readyPod("holder", "ReplicaSet", 0, 30), []string{"/web", "/dns"}},
		"a pod that stays":        {eks, readyPod("holder", "DaemonSet", 0, 30), []string{"/web"}},
		"a gate":                  {gated, readyPod("holder", "DaemonSet", -1000, 30), nil},
		"a gate without a band":   {eks, readyPod("holder", "DaemonSet", -1000, 30), []string{"/web"}},
		"a gate without the hook": {gated, readyPod("holder", "DaemonSet", -1000, 0), []string{"/holder", "/web", "/dns"}},
	} {
		covered := coverage{bands: mustParse(t, c.configz)}
		pods := []*corev1.Pod{c.holder, readyPod("web", "ReplicaSet", 0, 0), readyPod("dns", "ReplicaSet", systemCritical, 0)}
		if got := namesOf(covered.exposed(pods, holds)); !slices.Equal(got, c.want) {
			t.Errorf("%s: %v are exposed, want %v", name, got, c.want)
		}
	}
}

func wantSaneBands(t *testing.T, configz []byte) {
	all, err := parseBands(configz)
	if held := all.mayHold(nil, true); err == nil && (held < 0 || held > all[all.of(nil)].period) {
		t.Errorf("%q lets a pod be held for %s", configz, held)
	}
}

func TestDamagedSettingsGiveAnErrorOrSaneBands(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 3000 {
		configz := []byte([]string{kOps, eks, gated}[i%3])
		configz[random.IntN(len(configz))] = "-0129sm\"}"[random.IntN(9)]
		wantSaneBands(t, configz)
	}
	if _, err := parseBands([]byte(`{"kubeletconfig": {}}`)); err == nil {
		t.Error("settings with no period were taken")
	}
}

func FuzzParseBands(f *testing.F) {
	f.Add([]byte(kOps))
	f.Add([]byte(gated))
	f.Fuzz(wantSaneBands)
}

func TestAPodWithNoClientsKeepsAllItsTime(t *testing.T) {
	shipper := readyPod("a", "DaemonSet", 0, 30)
	if short, long := mustParse(t, kOps).mayHold(shipper, false), mustParse(t, eks).mayHold(shipper, false); short != 0 || long != 90*time.Second {
		t.Errorf("it is held for %s of 20 s, and for %s of 120 s", short, long)
	}
}

func TestACriticalPodIsNotHurriedWhileOrdinaryOnesStop(t *testing.T) {
	c, dns := coverage{bands: mustParse(t, eks)}, readyPod("dns", "ReplicaSet", systemCritical, 0)
	c.exposed([]*corev1.Pod{readyPod("web", "ReplicaSet", 0, 0), dns}, func(*corev1.Pod) bool { return false })
	if got := c.startsBy(dns); got != 2*time.Minute {
		t.Errorf("kubelet is taken to stop it after %s", got)
	}
}
