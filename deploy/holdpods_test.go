// Package deploy tests the manifests on a real API server.
package deploy

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/nodeagent/nodeagent/internal/pods/prestop"
	"github.com/nodeagent/nodeagent/test/apiserver"
)

func TestMain(m *testing.M) { apiserver.Main(m) }

const (
	port  = 10288
	owned = `ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: a, controller: true}],`
	web   = `containers: [{name: web, image: a}]`
)

var installing sync.Once

// withPolicy returns a function that says what the API server makes of a pod's metadata and spec.
func withPolicy(t *testing.T) (*apiserver.Cluster, func(metadata, spec string) *corev1.Pod) {
	c := apiserver.New(t)
	admit := func(metadata, spec string) *corev1.Pod {
		t.Helper()
		pod := new(corev1.Pod)
		if err := yaml.UnmarshalStrict(fmt.Appendf(nil, "metadata: {%s generateName: web-}\nspec: {%s}", metadata, spec), pod); err != nil {
			t.Fatal(err)
		}
		pod, err := c.Admin.CoreV1().Pods(c.Namespace).Create(t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err != nil {
			t.Fatal(err)
		}
		return pod
	}
	installing.Do(func() {
		manifest, err := os.ReadFile("hold-pods.yaml")
		if err != nil {
			t.Fatal(err)
		}
		c.Create(t, strings.ReplaceAll(string(manifest), "admissionregistration.k8s.io/v1", "admissionregistration.k8s.io/v1beta1"))
		for began := time.Now(); !prestop.Holds(admit(owned, web), port); time.Sleep(100 * time.Millisecond) {
			if time.Since(began) > time.Minute {
				t.Fatal("the policy gives no pod the hook")
			}
		}
	})
	return c, admit
}

func label(t *testing.T, c *apiserver.Cluster, key, value string) {
	t.Helper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-", Labels: map[string]string{key: value}}}
	namespace, err := c.Admin.CoreV1().Namespaces().Create(t.Context(), namespace, metav1.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}
	c.Namespace = namespace.Name
}

func TestWhichPodsGetTheHook(t *testing.T) {
	c, admit := withPolicy(t)
	for name, pod := range map[string]struct {
		metadata, spec string
		want           bool
	}{
		"a ReplicaSet's":     {owned, web, true},
		"a StatefulSet's":    {strings.Replace(owned, "ReplicaSet", "StatefulSet", 1), web, true},
		"a DaemonSet's":      {strings.Replace(owned, "ReplicaSet", "DaemonSet", 1), web, true},
		"a Job's":            {strings.Replace(owned, "ReplicaSet", "Job", 1), web, false},
		"nobody's":           {"", web, false},
		"opted out":          {owned + `annotations: {nodeagent/hold-pods: " False"},`, web, false},
		"the agent's":        {owned + `labels: {app.kubernetes.io/name: nodeagent},`, web, false},
		"with no time":       {owned, "terminationGracePeriodSeconds: 0, " + web, false},
		"with endless time":  {owned, "terminationGracePeriodSeconds: 9223372036854775807, " + web, false},
		"on Windows":         {owned, "nodeSelector: {kubernetes.io/os: windows}, " + web, false},
		"that uses the port": {owned, "containers: [{name: web, image: a, ports: [{containerPort: 10288}]}]", false},
		"with its own":       {owned, "containers: [{name: web, image: a, lifecycle: {preStop: {sleep: {seconds: 5}}}}]", false},
		"with a bad mark":    {owned + `annotations: {nodeagent/own-grace-period: soon},`, web, true},
	} {
		got := admit(pod.metadata, pod.spec)
		if own, injected := prestop.OwnGrace(got); prestop.Holds(got, port) != pod.want || injected != pod.want || pod.want && own != 30*time.Second {
			t.Errorf("%s: want the hook: %t, got %v with %s of its own", name, pod.want, got.Spec.Containers[0].Lifecycle, own)
		}
	}
	label(t, c, "nodeagent/hold-pods", "false")
	optedOut := admit(owned, web)
	if c.Namespace = metav1.NamespaceSystem; prestop.Holds(optedOut, port) || prestop.Holds(admit(owned, web), port) {
		t.Error("a pod of kube-system, or of a namespace that has opted out, has the hook")
	}
}

func TestTheRestOfAPodStaysAsItWas(t *testing.T) {
	c, admit := withPolicy(t)
	pod := admit(owned, `hostNetwork: true, terminationGracePeriodSeconds: 45, initContainers: [{name: first, image: a}], containers: [
		{name: z, image: a, livenessProbe: {tcpSocket: {port: 1}}, startupProbe: {tcpSocket: {port: 1}, terminationGracePeriodSeconds: 2}, lifecycle: {postStart: {exec: {command: [a]}}}},
		{name: own, image: a, lifecycle: {preStop: {exec: {command: [b]}}}}, {name: a, image: a}]`)
	z, own, last := pod.Spec.Containers[0], pod.Spec.Containers[1], pod.Spec.Containers[2]
	ownGrace, _ := prestop.OwnGrace(pod)
	for what, ok := range map[string]bool{
		"the order":        z.Name == "z" && last.Name == "a",
		"the hooks":        prestop.IsInjected(pod, z) && prestop.IsInjected(pod, last) && z.Lifecycle.PostStart != nil,
		"its own hook":     own.Lifecycle.PreStop.HTTPGet == nil && pod.Spec.InitContainers[0].Lifecycle == nil,
		"the grace period": ownGrace == 45*time.Second && prestop.Grace(pod) == 165*time.Second,
		"the probes":       *z.LivenessProbe.TerminationGracePeriodSeconds == 45 && *z.StartupProbe.TerminationGracePeriodSeconds == 2 && last.LivenessProbe == nil,
		"the path":         z.Lifecycle.PreStop.HTTPGet.Path == "/drain/"+c.Namespace+"/web-" && z.Lifecycle.PreStop.HTTPGet.Host == "127.0.0.1",
	} {
		if !ok {
			t.Errorf("%s is wrong in %v", what, pod)
		}
	}
	// The policy runs again when a webhook has added a container.
	if again := admit(owned+`annotations: {nodeagent/own-grace-period: "45"},`, "terminationGracePeriodSeconds: 165, "+web); prestop.Grace(again) != 165*time.Second {
		t.Errorf("the grace period has grown again, to %s", prestop.Grace(again))
	}
}

func TestTheHookPassesPodSecurity(t *testing.T) {
	c, admit := withPolicy(t)
	label(t, c, "pod-security.kubernetes.io/enforce", "restricted")
	pod := admit(owned, `securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}},
		containers: [{name: web, image: a, securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}]`)
	if !prestop.Holds(pod, port) {
		t.Error("it has no hook")
	}
}
