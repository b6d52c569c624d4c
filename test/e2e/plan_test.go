//go:build lab

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/cli"
	"github.com/nodeagent/nodeagent/test/awsfake"
	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

// programOn puts the binary on a node, and returns its path there.
func (s *stage) programOn(n *lab.Node) string {
	const program = "/root/nodeagent"
	if _, err := n.TryRun("test", "-x", program); err != nil {
		n.WriteFile(program, s.readFile(s.cliBinary()))
	}
	return program
}

// askBySocket runs a command as root on the node, where neither question nor answer passes the API server.
func askBySocket[Answer any](s *stage, n *lab.Node, command string) (answer Answer, failed bool) {
	s.t.Helper()
	output, err := n.TryRun("sh", "-c", `"$0" "$1" --json >/root/answer.json`, s.programOn(n), command)
	text, _ := n.ReadFile("/root/answer.json")
	if decodeErr := json.Unmarshal([]byte(text), &answer); decodeErr != nil {
		s.t.Fatalf("%s gave no JSON: %v\n%s%s", command, err, output, text)
	}
	return answer, err != nil
}

func (s *stage) planOf(n *lab.Node) api.Plan {
	s.t.Helper()
	plan, _ := askBySocket[api.Plan](s, n, "plan")
	var text strings.Builder
	cli.Plan(&text, plan)
	s.t.Logf("the plan:\n%s", &text)
	return plan
}

// mixedNode puts a pod of each kind on n1.
func (s *stage) mixedNode() {
	s.deploy(web)
	s.deployStatefulSet("db", []int{1, 1}, func(*appsv1.StatefulSet) {})
	s.deploy(app{name: "critical", on: []int{1, 2}, edit: func(d *appsv1.Deployment) {
		d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
		d.Spec.Template.Spec.PriorityClassName = "system-cluster-critical"
		d.Spec.Template.Annotations["nodeagent/replace-first"] = "mistyped" // which a drain answers with an Event
	}})
	template := backendTemplate("bare")
	bare := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	bare.Name, bare.Spec.NodeName = "bare", "n1"
	bare.Spec.Volumes = []corev1.Volume{{Name: "data"}}
	bare.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}
	if _, err := s.Clientset.CoreV1().Pods("default").Create(s.t.Context(), bare, metav1.CreateOptions{}); err != nil {
		s.t.Fatal(err)
	}
}

func TestCLIPlanMatchesTheDrain(t *testing.T) {
	s := &stage{t: t}
	aws := s.startOnAWS(2)
	n := s.Node(1)
	s.countWrites()
	s.mixedNode()
	group := aws.targetGroup(awsfake.TargetGroupOptions{Name: "front", Lag: 2 * time.Second}, webPort)
	s.installAgent("{timeout: 90s, traffic: {quietFloor: 2s}}", aws.Env())
	traffic := s.startLoad(load.Options{Addr: group.Addr().String(), SlowFor: time.Second})

	before := s.writes()
	plan := s.planOf(n)
	time.Sleep(time.Second) // Events and removals are sent in the background
	if after := s.writes(); !maps.Equal(before, after) || len(aws.writes()) > 0 {
		t.Errorf("the plan wrote: the API server's counts went from %v to %v, and the cloud got %v", before, after, aws.writes())
	}
	if _, err := n.ReadFile("/var/lib/nodeagent/journal.json"); err == nil {
		t.Error("the plan wrote a journal")
	}
	if bare := plan.Pods[slices.IndexFunc(plan.Pods, func(p api.PlannedPod) bool { return p.Name == "bare" })]; !bare.EmptyDir || bare.Controller != "" {
		t.Errorf("want an emptyDir and no controller, got %+v", bare)
	}
	if e := plan.Entrances[0]; e.PerSecond < 20 || e.PerSecond > 100 {
		t.Errorf("want about half of 100 connections a second, got %+v", e)
	}

	_, refusal, exit := s.nodeagent("drain", n.Name)
	for _, flag := range []string{"--force", "--delete-emptydir-data"} {
		if exit == 0 || !strings.Contains(refusal, flag) || !strings.Contains(strings.Join(plan.Risks, " "), flag) {
			t.Errorf("want both the plan and the refusal to name %s; the drain said %q", flag, refusal)
		}
	}
	s.Kubectl("delete", "pod", "bare")

	output, problem, _ := s.nodeagent("plan", n.Name, "--json")
	if plan = (api.Plan{}); json.Unmarshal([]byte(output), &plan) != nil {
		t.Fatalf("no plan from a workstation: %s%s", output, problem)
	}
	if output, problem, exit := s.nodeagent("drain", n.Name); exit != 0 {
		t.Errorf("the drain exited with %d: %s%s", exit, output, problem)
	}
	wantNoLoss(t, traffic.Stop())
	if after := s.writes(); after[otherWrites] <= before[otherWrites] || after[eventWrites] <= before[eventWrites] {
		t.Errorf("the counts do not show the drain's own writes, so they prove nothing: %v, then %v", before, after)
	}
	record, err := readJournal(n)
	if err != nil || record.Last == nil {
		t.Fatalf("no report of the drain: %v", err)
	}
	s.wantPodsAsPlanned(n, plan, *record.Last)

	var planned, removed []string
	for _, b := range plan.Balancers {
		planned = append(planned, fmt.Sprint(b.Name, b.Ports))
	}
	for _, r := range record.Removals {
		removed = append(removed, fmt.Sprint(r.GroupName, []uint16{r.Port}))
	}
	_, labelled := s.node(n).Labels[corev1.LabelNodeExcludeBalancers]
	if len(removed) == 0 || !slices.Equal(planned, removed) || plan.Label != labelled || plan.Cordon != s.node(n).Spec.Unschedulable {
		t.Errorf("planned to leave %v, and left %v; the label is set: %t", planned, removed, labelled)
	}
	t.Logf("planned %d s, at most %d s; %s", plan.ExpectedSeconds, plan.SlowSeconds, record.Last.Summary())
	if took := record.Last.Ended.Sub(record.Last.Started); took > time.Duration(plan.SlowSeconds)*time.Second {
		t.Errorf("the drain took %s", took)
	}

	last := s.planOf(s.Node(2))
	if last.Cordon || last.Label || !last.Balancers[0].Stays || slices.ContainsFunc(last.Pods, func(p api.PlannedPod) bool { return p.Method != api.MethodStay }) {
		t.Error("want the last node left as it is")
	}
}

func (s *stage) wantPodsAsPlanned(n *lab.Node, plan api.Plan, drain api.Drain) {
	log := s.agentLog(n)
	logged := func(what string) (pods []string) {
		for _, match := range regexp.MustCompile(what+`" pod=(\S+)`).FindAllStringSubmatch(log, -1) {
			pods = append(pods, match[1])
		}
		return pods
	}
	evicted, replaced, isolated := logged("evicted a pod"), logged("started a replacement"), logged("took a pod out of its Services")
	methods, going := map[string]bool{}, 0
	for _, pod := range plan.Pods {
		methods[pod.Method] = true
		at := slices.Index(evicted, pod.Key())
		if (at < 0) != (pod.Method == api.MethodStay) || slices.Contains(replaced, pod.Key()) != (pod.Method == api.MethodReplaceFirst) ||
			slices.Contains(isolated, pod.Key()) != pod.LeavesServices {
			s.t.Errorf("planned %+v; evicted %v, replaced %v, isolated %v", pod, evicted, replaced, isolated)
		}
		for _, other := range plan.Pods {
			follows := pod.After == other.Name || pod.After == "the other pods" && other.Order > 0 && other.Order < pod.Order
			if follows && slices.Index(evicted, other.Key()) > at {
				s.t.Errorf("%s was to go after %s, but the order was %v", pod.Name, other.Name, evicted)
			}
		}
		if pod.Order > 0 {
			going++
		}
	}
	if len(methods) != 4 || going != len(evicted) || plan.Pods[going-1].Order != 3 {
		s.t.Errorf("want all four methods, three ranks, and no other pod evicted: %v, %v", methods, evicted)
	}
	for _, note := range drain.Notes {
		if !slices.Contains(plan.AllRisks(), note) {
			s.t.Errorf("the plan did not foresee: %s", note)
		}
	}
}
