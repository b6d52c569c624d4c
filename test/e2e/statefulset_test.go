//go:build lab

package e2e

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/drain/ledger"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/test/lab"
)

// bothWays is compare for a scenario whose failure is not a lost request. It returns the harm done.
func bothWays(t *testing.T, scenario func(s *stage) (harm error)) {
	t.Run("control", func(t *testing.T) {
		harm := scenario(&stage{t: t, control: true})
		t.Logf("without the agent: %v", harm)
		if harm == nil {
			t.Error("the control came to no harm, so the scenario proves nothing")
		}
	})
	t.Run("agent", func(t *testing.T) {
		if harm := scenario(&stage{t: t}); harm != nil {
			t.Errorf("with the agent: %v", harm)
		}
	})
}

// outages is what a watch of the pods saw.
type outages struct {
	// mostDown is by app.
	mostDown map[string]int
	// together means that two apps had a member down at the same moment.
	together bool
	// order has the pods in the order in which they began to terminate.
	order []string
}

// watchOutages follows every change to the pods until stop is called.
func (s *stage) watchOutages() (stop func() outages) {
	ctx, cancel := context.WithCancel(s.t.Context())
	// Version 0 starts from the server's cache. With none, an older etcd can make the watch time out.
	watch, err := s.Clientset.CoreV1().Pods("default").Watch(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		s.t.Fatal(err)
	}
	seen, done := outages{mostDown: map[string]int{}}, make(chan struct{})
	go func() {
		defer close(done)
		down := map[string]map[string]bool{}
		for event := range watch.ResultChan() {
			pod, ok := event.Object.(*corev1.Pod)
			if !ok {
				if ctx.Err() == nil {
					s.t.Errorf("the watch of the pods broke: %v", event.Object)
				}
				return
			}
			app := pod.Labels["app"]
			if down[app] == nil {
				down[app] = map[string]bool{}
			}
			if down[app][pod.Name] = true; kube.IsReady(pod) {
				delete(down[app], pod.Name)
			}
			if pod.DeletionTimestamp != nil && !slices.Contains(seen.order, pod.Name) {
				seen.order = append(seen.order, pod.Name)
			}
			seen.mostDown[app] = max(seen.mostDown[app], len(down[app]))
			for other := range down {
				seen.together = seen.together || other != app && len(down[other]) > 0 && pod.DeletionTimestamp != nil
			}
		}
	}()
	return func() outages {
		cancel()
		<-done
		return seen
	}
}

// The control is what people do today: kubectl drain, and then the power-off.
func TestStatefulSetKeepsItsQuorum(t *testing.T) {
	bothWays(t, func(s *stage) error {
		s.start(lab.Options{})
		slow := func(set *appsv1.StatefulSet) { slowStart(&set.Spec.Template, 3*time.Second) }
		s.deployStatefulSet("db", []int{1, 1, 1}, slow)
		s.deployStatefulSet("queue", []int{1, 1, 1}, slow)
		s.installAgent("", nil)

		stop := s.watchOutages()
		// A fourth member is still joining when the drain starts.
		s.onlyOn(2, func() {
			s.Kubectl("scale", "statefulset", "db", "--replicas=4")
			s.Kubectl("wait", "--for=create", "--for=condition=PodScheduled", "pod/db-3")
		})
		if s.control {
			s.Kubectl("drain", "n1", "--ignore-daemonsets")
		}
		s.powerOff(s.Node(1), wholeDrain)
		s.awaitReady("db", 4)
		s.awaitReady("queue", 3)
		seen := stop()

		if !s.control {
			s.wantLog(s.Node(1), "the member db-3 to be Ready", drainedCleanly)
			order := slices.DeleteFunc(seen.order, func(name string) bool { return name[0] != 'd' })
			if !slices.Equal(order, []string{"db-2", "db-1", "db-0"}) || !seen.together {
				s.t.Errorf("want the highest ordinal first and the two sets side by side, got %v and %t", order, seen.together)
			}
		}
		return unless(seen.mostDown["db"] == 1 && seen.mostDown["queue"] == 1, "members down at once: %v", seen.mostDown)
	})
}

func withClaim(class string) func(*appsv1.StatefulSet) {
	return func(set *appsv1.StatefulSet) {
		set.Spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{{
			ObjectMeta: metav1.ObjectMeta{Name: "data"},
			Spec: corev1.PersistentVolumeClaimSpec{
				StorageClassName: &class,
				AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				Resources:        corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Mi")}},
			},
		}}
	}
}

func (s *stage) volume(name, class, claim, affinity string) {
	s.Apply(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s}, spec: {storageClassName: %s,
		claimRef: {namespace: default, name: %s}, capacity: {storage: 1Mi}, accessModes: [ReadWriteOnce], hostPath: {path: /tmp}, %s}}`,
		name, class, claim, affinity))
}

// The lab has no CSI driver, so the test plays the attacher: it removes the attachment late.
func TestStatefulSetVolumes(t *testing.T) {
	bothWays(t, func(s *stage) error {
		s.start(lab.Options{})
		s.volume("disk", "network", "data-db-0", "")
		s.deployStatefulSet("db", []int{1}, withClaim("network"))
		s.Apply(`{apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, metadata: {name: disk-on-n1},
			spec: {attacher: lab.example, nodeName: n1, source: {persistentVolumeName: disk}}}`)
		const onN1 = "nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [n1]}]}]}}"
		s.volume("ssd-0", "local", "data-cache-0", onN1)
		s.volume("ssd-1", "local", "data-cache-1", onN1)
		s.deployStatefulSet("cache", []int{1, 1}, withClaim("local"))
		s.installAgent("", nil)

		n := s.Node(1)
		n.Poweroff()
		if !s.control {
			s.awaitLog(n, wholeDrain, "waiting for the volume disk to detach")
		}
		time.Sleep(3 * time.Second)
		if n.IsOff() {
			return fmt.Errorf("%s went off with a volume attached", n.Name)
		}
		s.Kubectl("delete", "volumeattachment", "disk-on-n1")
		n.WaitOff(patience)
		s.wantLog(n, "default/cache-1 cannot run elsewhere", "default/cache-0 cannot run elsewhere")
		s.wantOnlyProblemsOf(n, ledger.NoEndpoint, "cache", "db")
		return nil
	})
}
