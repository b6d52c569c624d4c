//go:build lab

package e2e

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/test/lab"
)

const (
	webPort     = 30080
	backendPort = 8080
)

// app is a Deployment of the backend, which dies at once on SIGTERM, and its Service.
type app struct {
	// name defaults to web, and is the value of the label app.
	name string
	// on has the number of the node of each replica.
	on []int
	// nodePorts all lead to the backend. With none, the Service has a cluster IP only.
	nodePorts []int32
	local     bool
	// edit and editService may change anything before it is created.
	edit        func(*appsv1.Deployment)
	editService func(*corev1.Service)
}

// web has one replica on each of two nodes, behind a NodePort.
var web = app{on: []int{1, 2}, nodePorts: []int32{webPort}}

func backendTemplate(name string) corev1.PodTemplateSpec {
	field := func(path string) *corev1.EnvVarSource {
		return &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: path}}
	}
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": name}, Annotations: map[string]string{}},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{
			Name:  "backend",
			Image: lab.BackendImage,
			Env:   []corev1.EnvVar{{Name: "POD_NAME", ValueFrom: field("metadata.name")}, {Name: "NODE_NAME", ValueFrom: field("spec.nodeName")}},
			Ports: []corev1.ContainerPort{{ContainerPort: backendPort}},
			ReadinessProbe: &corev1.Probe{
				PeriodSeconds: 1, TimeoutSeconds: 3,
				ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/healthz", Port: intstr.FromInt32(backendPort)}},
			},
		}}},
	}
}

// slowStart makes the backend take this long to become Ready.
func slowStart(template *corev1.PodTemplateSpec, delay time.Duration) {
	container := &template.Spec.Containers[0]
	container.Env = append(container.Env, corev1.EnvVar{Name: "READY_AFTER", Value: delay.String()})
}

// deploy returns when every replica is Ready on its node. Nothing ties a replica to that node.
func (s *stage) deploy(a app) {
	s.t.Helper()
	name := cmp.Or(a.name, "web")
	deployment := &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(0)),
			Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}},
			Template: backendTemplate(name),
		},
	}
	if a.edit != nil {
		a.edit(deployment)
	}
	if _, err := s.Clientset.AppsV1().Deployments("default").Create(s.t.Context(), deployment, metav1.CreateOptions{}); err != nil {
		s.t.Fatal(err)
	}
	s.createService(name, a)
	s.place("deployment", name, a.on)
}

func (s *stage) createService(name string, a app) {
	s.t.Helper()
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.ServiceSpec{Selector: map[string]string{"app": name}}}
	ports := a.nodePorts
	if len(ports) > 0 {
		service.Spec.Type = corev1.ServiceTypeNodePort
	} else {
		ports = []int32{0}
	}
	for i, port := range ports {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{
			Name: fmt.Sprint("p", i), Port: int32(80 + i), TargetPort: intstr.FromInt32(backendPort), NodePort: port,
		})
	}
	if a.local {
		service.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
	}
	if a.editService != nil {
		a.editService(service)
	}
	if _, err := s.Clientset.CoreV1().Services("default").Create(s.t.Context(), service, metav1.CreateOptions{}); err != nil {
		s.t.Fatal(err)
	}
}

// place scales a workload up a replica at a time, with every node cordoned but the one that it is for.
func (s *stage) place(kind, name string, on []int) {
	s.t.Helper()
	for i, number := range on {
		s.onlyOn(number, func() {
			s.Kubectl("scale", kind, name, fmt.Sprint("--replicas=", i+1))
			s.eventually(time.Minute, "a replica of "+name+" to be scheduled", func() error {
				placed := slices.DeleteFunc(s.pods("app="+name), func(pod corev1.Pod) bool { return pod.Spec.NodeName == "" })
				return unless(len(placed) == i+1, "%d are", len(placed))
			})
		})
	}
	s.awaitReady(name, len(on))
}

// onlyOn keeps the scheduler from every node but one while do runs.
func (s *stage) onlyOn(number int, do func()) {
	s.t.Helper()
	var others []string
	for _, n := range s.Nodes() {
		if n.Number != number {
			others = append(others, n.Name)
		}
	}
	if len(others) == 0 {
		do()
		return
	}
	s.Kubectl(append([]string{"cordon"}, others...)...)
	do()
	s.Kubectl(append([]string{"uncordon"}, others...)...)
	s.eventually(time.Minute, "the cordons' taints to go", func() error {
		taints := s.Kubectl("get", "nodes", "-o", "jsonpath={.items[*].spec.taints}")
		return unless(!strings.Contains(taints, corev1.TaintNodeUnschedulable), "%s", taints)
	})
}

// awaitReady waits until an app has exactly this many pods, all Ready.
func (s *stage) awaitReady(name string, replicas int) {
	s.t.Helper()
	s.eventually(2*time.Minute, fmt.Sprintf("%d Ready pods of %s", replicas, name), func() error {
		pods := s.pods("app=" + name)
		ready := slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool { return !kube.IsReady(&pod) })
		return unless(len(pods) == replicas && len(ready) == replicas, "%d of %d are Ready", len(ready), len(pods))
	})
}

// budget adds a PodDisruptionBudget over an app. rule is YAML, such as "minAvailable: 1".
func (s *stage) budget(name, app, rule string) {
	s.t.Helper()
	s.Apply(fmt.Sprintf("{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: %s}, spec: {%s, selector: {matchLabels: {app: %s}}}}",
		name, rule, app))
}

func preferDualStack(service *corev1.Service) {
	service.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyPreferDualStack)
}

// deployStatefulSet is deploy for a StatefulSet. on is by ordinal.
func (s *stage) deployStatefulSet(name string, on []int, edit func(*appsv1.StatefulSet)) {
	s.t.Helper()
	set := &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: appsv1.StatefulSetSpec{
			Replicas:            new(int32(0)),
			PodManagementPolicy: appsv1.ParallelPodManagement,
			Selector:            &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}},
			Template:            backendTemplate(name),
		},
	}
	edit(set)
	if _, err := s.Clientset.AppsV1().StatefulSets("default").Create(s.t.Context(), set, metav1.CreateOptions{}); err != nil {
		s.t.Fatal(err)
	}
	s.createService(name, app{})
	s.place("statefulset", name, on)
}

func (s *stage) deployDaemonSet(name string) {
	s.t.Helper()
	set := &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       appsv1.DaemonSetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}, Template: backendTemplate(name)},
	}
	if _, err := s.Clientset.AppsV1().DaemonSets("default").Create(s.t.Context(), set, metav1.CreateOptions{}); err != nil {
		s.t.Fatal(err)
	}
	s.createService(name, app{})
	s.awaitReady(name, len(s.Nodes()))
}
