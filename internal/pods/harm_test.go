package pods

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

func mounting(at string, source corev1.VolumeSource) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Spec.Volumes = []corev1.Volume{{Name: "v", VolumeSource: source}}
		pod.Spec.Containers = []corev1.Container{{VolumeMounts: []corev1.VolumeMount{{Name: "v", MountPath: at}}}}
	}
}

var emptyDir = corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}

func TestLocalData(t *testing.T) {
	host := func(path string) corev1.VolumeSource {
		return corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path}}
	}
	data := mounting("/data", emptyDir)
	for name, c := range map[string]struct {
		pod  *corev1.Pod
		want string
	}{
		"emptyDir":       {podWith(data), "the emptyDir v"},
		"like a log":     {podWith(mounting("/var/lib/catalog", emptyDir)), "the emptyDir v"},
		"hostPath":       {podWith(mounting("/data", host("/srv/db"))), "the hostPath /srv/db"},
		"memory":         {podWith(mounting("/data", corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}})), ""},
		"settings":       {podWith(mounting("/etc/nginx/conf.d", emptyDir)), ""},
		"cache":          {podWith(mounting("/home/app/.cache", emptyDir)), ""},
		"the host's log": {podWith(mounting("/host", host("/var/log"))), ""},
		"the time zone":  {podWith(mounting("/etc/localtime", host("/etc/localtime"))), ""},
		"safe":           {podWith(data, annotated(safeToEvict, "true")), ""},
		"safe volume":    {podWith(data, annotated(safeToEvictVolumes, "u, v")), ""},
		"read only":      {podWith(data, func(pod *corev1.Pod) { pod.Spec.Containers[0].VolumeMounts[0].ReadOnly = true }), ""},
		"a mesh's":       {podWith(data, func(pod *corev1.Pod) { pod.Spec.Containers[0].Name = "istio-proxy" }), ""},
	} {
		if got := localData(c.pod).String(); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestOnlyReplicaKeepsItsDataIfTheMachineComesBack(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(1, "a")
		w.services = nil
		w.edit("a", mounting("/data", emptyDir))
		w.move(5 * time.Minute)
		w.wantDone()
		w.wantStopped()
		w.wantProblems()
		w.deadlines.Permanent = true
		w.move(time.Second)
		w.wantStopped("a")
	})
}

func TestHasNoRetryLeft(t *testing.T) {
	onDisruption := func(action batchv1.PodFailurePolicyAction) *batchv1.PodFailurePolicy {
		return &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{
			{Action: action, OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: corev1.DisruptionTarget}}},
		}}
	}
	for name, c := range map[string]struct {
		spec   batchv1.JobSpec
		failed int32
		want   bool
	}{
		"none allowed":      {batchv1.JobSpec{BackoffLimit: new(int32(0))}, 0, true},
		"one left":          {batchv1.JobSpec{BackoffLimit: new(int32(6))}, 5, false},
		"all used":          {batchv1.JobSpec{BackoffLimit: new(int32(6))}, 6, true},
		"disruption free":   {batchv1.JobSpec{BackoffLimit: new(int32(0)), PodFailurePolicy: onDisruption(batchv1.PodFailurePolicyActionIgnore)}, 0, false},
		"disruption fatal":  {batchv1.JobSpec{BackoffLimit: new(int32(6)), PodFailurePolicy: onDisruption(batchv1.PodFailurePolicyActionFailJob)}, 0, true},
		"none for an index": {batchv1.JobSpec{BackoffLimit: new(int32(1 << 30)), BackoffLimitPerIndex: new(int32(0))}, 0, true},
	} {
		if got := hasNoRetryLeft(&batchv1.Job{Spec: c.spec, Status: batchv1.JobStatus{Failed: c.failed}}, podWith(), 1); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestProtectedPodGetsTheTimeThatThereIs(t *testing.T) {
	protected := func(w *world) { w.add("a", here, ownedBy("Task"), annotated(doNotDisrupt, "true")) }
	inWorld(t, func(w *world) {
		protected(w)
		w.move(260 * time.Second)
		w.wantStopped()
		w.move(10 * time.Second)
		w.wantStopped("a")
		w.wantProblems("a WorkKilled")
	})
	inWorld(t, func(w *world) {
		protected(w)
		w.move(time.Minute)
		w.edit("a", func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded })
		w.move(time.Second)
		w.want(w.answer.Text == "0 pods moved", "a pod that finished not counted as moved")
		w.wantProblems()
	})
	inWorld(t, func(w *world) {
		protected(w)
		w.deadlines.Forced = false
		w.move(5 * time.Minute)
		w.wantStopped()
		w.deadlines.Tainted = true
		w.move(time.Second)
		w.wantDone()
		w.wantProblems()
	})
}

func TestPodThatNothingWouldStartAgainIsWaitedFor(t *testing.T) {
	runsOnce := func(pod *corev1.Pod) {
		pod.OwnerReferences, pod.Labels, pod.Spec.RestartPolicy = nil, nil, corev1.RestartPolicyNever
	}
	for _, forGood := range []bool{false, true} {
		inWorld(t, func(w *world) {
			w.deadlines.Permanent = forGood
			w.add("a", here, runsOnce)
			w.move(260 * time.Second)
			w.wantStopped()
			w.move(time.Minute)
			w.wantProblems("a WorkKilled")
		})
	}
	for _, release := range []func(*corev1.Pod){
		func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded },
		annotated(safeToEvict, "true"),
	} {
		inWorld(t, func(w *world) {
			w.deadlines.Forced, w.deadlines.Reboots = false, true
			w.add("a", here, runsOnce)
			w.wantRisk(w.foresee("0 stay a")[0], "is waited for, as it has no controller")
			w.move(time.Minute)
			w.want(w.answer.State != step.StateDone, "a reboot did not wait")
			w.edit("a", release)
			w.move(15 * time.Second)
			w.wantDone()
			w.wantProblems()
		})
	}
	inWorld(t, func(w *world) {
		w.add("shell", here, runsOnce, func(pod *corev1.Pod) { pod.Spec.Containers = []corev1.Container{{TTY: true}} })
		w.move(15 * time.Second)
		w.wantDone()
		w.wantProblems()
	})
}

func TestTentativeDrainMovesOnlyWhatIsReplacedFirst(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deadlines.Forced, w.deadlines.Tentative = false, true
		w.deployWeb(1, "a")
		w.add("task", here, ownedBy("Task"), unlabelled)
		w.add("new", "", unschedulable)
		w.move(time.Minute)
		w.wantStopped()
		w.edit("new", func(pod *corev1.Pod) { pod.Spec.NodeName = there; becomesReady(pod) })
		w.move(time.Minute)
		w.wantStopped("a")
	})
}

func TestReplacementOnThisNodeDoesNotCount(t *testing.T) {
	inWorld(t, func(w *world) {
		tolerant := func(pod *corev1.Pod) {
			pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		}
		w.deployWeb(1)
		w.add("a", here, tolerant)
		w.wantRisk(w.foresee("1 replace first a")[0], "may land on this node")
		w.restart()
		w.move(time.Second)
		w.add("new", here, tolerant, notReady, func(pod *corev1.Pod) { pod.CreationTimestamp.Time = time.Now() })
		w.move(time.Minute)
		w.wantStopped()
		w.wantUnmarked("a")
		w.wantProblems("a NoEndpointElsewhere", "a NotMoved", "new NotMoved")
	})
}

func TestPodOfAnyReplicaSetIsReplacedFirst(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(1)
		labels := map[string]string{"app": "web", "rollouts-pod-template-hash": "x"}
		w.api.others["replicasets/web-1"] = &appsv1.ReplicaSet{
			ObjectMeta: metav1.ObjectMeta{OwnerReferences: controlledBy("Rollout", "web")},
			Spec:       appsv1.ReplicaSetSpec{Selector: &metav1.LabelSelector{MatchLabels: labels}},
		}
		w.add("a", here, func(pod *corev1.Pod) { pod.Labels = labels })
		w.move(time.Second)
		w.restart()
		w.move(time.Minute)
		w.want(isDetached(w.get("a")) && w.inService("a") && !isRelabelled(w.get("a")), "the pod detached by its hash, and serving")
	})
}

func TestPodIsAttachedAgainBeforeItGoesForAQuota(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(1, "a").Status.Conditions = []appsv1.DeploymentCondition{{Type: appsv1.DeploymentReplicaFailure, Status: corev1.ConditionTrue, Message: "quota"}}
		w.move(5 * time.Second)
		w.wantStopped("a")
		w.wantUnmarked("a")
	})
}

func runningUnready(pod *corev1.Pod) {
	pod.Status.Conditions = nil
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}}}}
}

func TestStandbyIsToldFromAMemberThatIsDown(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployDB(here, there)
		w.edit("db-1", runningUnready)
		w.wantRisk(w.foresee("1 one at a time db-0")[0], "db-1 is taken for a standby")
		w.restart()
		w.move(40 * time.Second)
		w.wantStopped()
		w.move(10 * time.Second)
		w.wantStopped("db-0")
	})
	inWorld(t, func(w *world) {
		w.deployDB(here, there, there)
		w.edit("db-1", runningUnready)
		w.move(3 * time.Minute)
		w.wantStopped()
		w.edit("db-0", annotated(AwaitMembersAnnotation, "false"))
		w.move(3 * time.Second)
		w.wantStopped("db-0")
	})
	inWorld(t, func(w *world) {
		w.deployDB(here, here)
		w.move(time.Second)
		w.remove("db-1")
		w.add("db-1", there, member, runningUnready)
		w.move(3 * time.Minute)
		w.wantStopped("db-1") // it is recovering
	})
}

func TestPinnedPodStopsLast(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployWeb(1, "a").Spec.Template.Spec.NodeName = here
		w.deadlines.EntrancesDrained = false
		w.move(time.Minute)
		w.wantStopped()
		w.deadlines.EntrancesDrained = true
		w.move(time.Second)
		w.wantStopped("a")
	})
}

func TestMemberKeepsItsHostPathUnlessKubeletStopsIt(t *testing.T) {
	inWorld(t, func(w *world) {
		w.deployDB(here, there)
		w.edit("db-0", mounting("/data", corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/srv/db"}}))
		w.move(time.Minute)
		w.wantStopped()
		w.wantProblems()
		w.kubeletStops = true
		w.move(0)
		w.wantProblems("db-0 DataLost")
	})
}
