package pods

import (
	"encoding/json"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
)

func podWith(edits ...func(*corev1.Pod)) *corev1.Pod {
	pod := &corev1.Pod{}
	for _, edit := range edits {
		edit(pod)
	}
	return pod
}

// detachedWith leaves a pod as an earlier agent did that removed these labels.
func detachedWith(removed string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		var labels map[string]string
		_ = json.Unmarshal([]byte(removed), &labels)
		pod.Labels, pod.OwnerReferences = without(pod.Labels, slices.Collect(maps.Keys(labels))...), nil
		pod.Labels[DetachedMark] = "true"
		annotated(DetachedMark, `{"replicaSet":"web-1","labels":`+removed+`}`)(pod)
	}
}

func says(got, want string) bool { return strings.Contains(got, want) && (got == "") == (want == "") }

func TestWhyStays(t *testing.T) {
	start := time.Now()
	tolerant := func(age time.Duration, toleration corev1.Toleration) *corev1.Pod {
		return podWith(ownedBy("Job"), func(pod *corev1.Pod) {
			pod.CreationTimestamp, pod.Spec.Tolerations = metav1.NewTime(start.Add(-age)), []corev1.Toleration{toleration}
		})
	}
	everything := corev1.Toleration{Operator: corev1.TolerationOpExists}
	for name, c := range map[string]struct {
		pod     *corev1.Pod
		forGood bool
		want    string
	}{
		"unknown owner":   {podWith(ownedBy("Cluster")), false, ""},
		"detached":        {podWith(detachedWith(`{}`)), false, ""},
		"bare":            {podWith(), false, "no controller"},
		"bare, for good":  {podWith(), true, ""},
		"DaemonSet":       {podWith(ownedBy("DaemonSet")), true, "DaemonSet"},
		"static":          {podWith(annotated(corev1.MirrorPodAnnotationKey, "")), true, "static"},
		"finished":        {podWith(func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodFailed }), true, "finished"},
		"tolerant, old":   {tolerant(time.Hour, everything), false, ""},
		"tolerant, new":   {tolerant(0, everything), false, "tolerates the cordon"},
		"NoExecute alone": {tolerant(0, corev1.Toleration{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute}), false, ""},
	} {
		if got := whyStays(c.pod, step.Deadlines{Start: start, Permanent: c.forGood}).plan("").Why; !says(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestGoesLast(t *testing.T) {
	priority := func(value int32) func(*corev1.Pod) { return func(pod *corev1.Pod) { pod.Spec.Priority = &value } }
	for name, c := range map[string]struct {
		edit func(*corev1.Pod)
		want bool
	}{
		"highest of users": {priority(1_000_000_000), false},
		"cluster-critical": {priority(2_000_000_000), true},
		"do not disrupt":   {annotated("karpenter.sh/do-not-disrupt", "true"), true},
		"do disrupt":       {annotated("karpenter.sh/do-not-disrupt", "false"), false},
		"unsafe to evict":  {annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"), true},
		"safe to evict":    {annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "true"), false},
	} {
		if got := goesLast(podWith(c.edit)); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func loneMove(pod *corev1.Pod, warnings *int) *move {
	return &move{pod: pod, Mover: &Mover{Options: Options{
		Choices: func() Choices { return Choices{} },
		Notes:   &step.Notes{Log: slog.New(slog.DiscardHandler)},
		Warn:    func(*corev1.Pod, string, string) { *warnings++ },
	}}}
}

func TestLabelsToDrop(t *testing.T) {
	on := func(key string) []selector {
		return []selector{{owner: "the rule", Selector: compile(&metav1.LabelSelector{MatchLabels: map[string]string{key: "x"}})}}
	}
	container := func(c corev1.Container) func(*corev1.Pod) {
		return func(pod *corev1.Pod) { pod.Spec.Containers = []corev1.Container{c} }
	}
	hook := container(corev1.Container{Lifecycle: &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{}}})
	insist := annotated(LeaveServicesAnnotation, "true")
	for name, c := range map[string]struct {
		pod *corev1.Pod
		// services has the keys of each selector, joined by "+".
		services     string
		rules        rules
		drop, whyNot string
	}{
		"one label":          {podWith(), "app", rules{}, "app", ""},
		"the shared label":   {podWith(), "app+tier tier", rules{}, "tier", ""},
		"one for each":       {podWith(), "app tier", rules{}, "app tier", ""},
		"out of the budget":  {podWith(), "app+tier", rules{budgets: on("tier")}, "tier", ""},
		"around a policy":    {podWith(), "app+tier", rules{policies: on("app")}, "tier", ""},
		"all or none":        {podWith(), "app tier", rules{policies: on("tier")}, "", "the rule selects on its label tier"},
		"policy, overridden": {podWith(insist), "app", rules{policies: on("app")}, "app", ""},
		"foreign policies":   {podWith(), "app", rules{foreign: "kind"}, "", "the kind may depend"},
		"mesh":               {podWith(container(corev1.Container{Name: "istio-proxy"})), "app", rules{}, "", "mesh"},
		"hook":               {podWith(hook), "app", rules{}, "", "preStop"},
		"hook, overridden":   {podWith(hook, insist), "app", rules{}, "app", ""},
	} {
		mv := loneMove(c.pod, new(int))
		mv.labels = map[string]string{"app": "x", "tier": "x"}
		for keys := range strings.FieldsSeq(c.services) {
			service := &kubeproxy.Service{Selector: map[string]string{}}
			for key := range strings.SplitSeq(keys, "+") {
				service.Selector[key] = "x"
			}
			mv.services = append(mv.services, service)
		}
		if drop, whyNot := mv.labelsToDrop(&c.rules); strings.Join(drop, " ") != c.drop || !says(whyNot, c.whyNot) {
			t.Errorf("%s: got %v and %q, want %q and %q", name, drop, whyNot, c.drop, c.whyNot)
		}
	}
}

func TestAnnotations(t *testing.T) {
	const fallback = 7 * time.Second
	for text, want := range map[string]time.Duration{
		"90s": 90 * time.Second, " 10M ": 10 * time.Minute, "0": 0, "48h": 48 * time.Hour,
		"49h": fallback, "-1s": fallback, "10": fallback, "": fallback,
	} {
		warnings := 0
		mv := loneMove(podWith(annotated("key", text)), &warnings)
		mv.durationAnnotation("key", fallback)
		if got := mv.durationAnnotation("key", fallback); got != want || warnings != map[bool]int{true: 1}[want == fallback] {
			t.Errorf("%q: got %s and %d warnings, want %s", text, got, warnings, want)
		}
	}
	for text, want := range map[string]bool{"false": false, " FALSE ": false, "true": true, "nope": true} {
		if got := loneMove(podWith(annotated("key", text)), new(int)).boolAnnotation("key", true); got != want {
			t.Errorf("%q: got %t", text, got)
		}
	}
}

func volumeOn(key string, values ...string) *corev1.PersistentVolume {
	term := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}}}
	return &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{
		NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}}},
	}}
}

func TestIsNodeLocal(t *testing.T) {
	for name, c := range map[string]struct {
		volume *corev1.PersistentVolume
		want   bool
	}{
		"anywhere":          {&corev1.PersistentVolume{}, false},
		"a zone":            {volumeOn(corev1.LabelTopologyZone, "a"), false},
		"two nodes":         {volumeOn(corev1.LabelHostname, here, there), false},
		"another host name": {volumeOn(corev1.LabelHostname, "n1.internal"), true},
		"a driver's key":    {volumeOn("topology.topolvm.io/node", here), true},
	} {
		if got := isNodeLocal(c.volume, here); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

// A pod keeps this text across an upgrade of the agent. Add new forms, and never change this one.
func TestTodaysMarkAlwaysParses(t *testing.T) {
	pod := podWith(annotated("nodeagent/detached", `{"replicaSet":"web-5d4f","labels":{"app":"web","pod-template-hash":"5d4f"}}`))
	pod.Labels = map[string]string{"tier": "front", "nodeagent/detached": "true", "nodeagent/held": "uid"}
	want := map[string]string{"app": "web", "pod-template-hash": "5d4f", "tier": "front"}
	if m, ok := markOf(pod); !ok || m.ReplicaSet != "web-5d4f" || !isRelabelled(pod) || !maps.Equal(LabelsBefore(pod), want) {
		t.Errorf("got %+v and the labels %v", m, LabelsBefore(pod))
	}
	for _, text := range []string{"", "true", "null", `{"replicaSet":"web"}`, `{"labels":{}}`} {
		if isDetached(podWith(annotated(DetachedMark, text))) {
			t.Errorf("%q was taken for a mark", text)
		}
	}
}
