//go:build lab

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/test/lab"
)

// crowd is a cluster of API objects with no kubelet. It grows by namespaces, each with 100
// Services and 1,000 pods. Each pod on n1 has a Deployment and a Service of its own.
type crowd struct {
	*lab.Cluster
	t                     testing.TB
	namespaces, localPods int
}

// BenchmarkPlan asks a real agent for its plan, in a tenth of a large cluster and then in all of it.
func BenchmarkPlan(b *testing.B) {
	c := startCrowd(b)
	for _, tenths := range []int{1, 10} {
		c.growTo(5*tenths, 11*tenths)
		b.Run(fmt.Sprint("pods=", 5000*tenths), func(b *testing.B) {
			agent := c.startAgent(b)
			cpu, repeats := agent.cpu(), benchRepeats(b)
			var seconds []float64
			for range repeats {
				time.Sleep(3 * time.Second) // or it would wait for the agent's own limit of 100 calls a second
				began := time.Now()
				agent.plan(c.localPods)
				seconds = append(seconds, time.Since(began).Seconds())
			}
			services, err := c.Clientset.CoreV1().RESTClient().Get().Resource("services").SetHeader("Accept", "application/json").DoRaw(b.Context())
			if err != nil {
				b.Fatal(err)
			}
			b.Logf("a plan takes %s s", medianAndRange("%.2f", seconds))
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(seconds), "s")
			b.ReportMetric((agent.cpu()-cpu).Seconds()/float64(repeats), "cpu-s")
			b.ReportMetric(agent.megabytes("VmHWM"), "MB-peak")
			b.ReportMetric(float64(len(services))/1e6, "MB-of-Services")
		})
	}
}

func startCrowd(t testing.TB) *crowd {
	c := &crowd{Cluster: lab.StartControlPlane(t), t: t}
	c.Apply("{apiVersion: networking.k8s.io/v1, kind: ServiceCIDR, metadata: {name: large}, spec: {cidrs: [10.100.0.0/16]}}")
	for _, name := range []string{"n1", "n2"} {
		c.Apply("{apiVersion: v1, kind: Node, metadata: {name: " + name + "}}")
	}
	beat := func() {
		ready := fmt.Appendf(nil, `{"status": {"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": %q}]}}`, time.Now().Format(time.RFC3339))
		for _, name := range []string{"n1", "n2"} {
			_, _ = c.Clientset.CoreV1().Nodes().PatchStatus(t.Context(), name, ready) // the next beat makes up for one that fails
		}
	}
	beat()
	go func() {
		for ; t.Context().Err() == nil; time.Sleep(5 * time.Second) {
			beat()
		}
	}()
	return c
}

func (c *crowd) each(from, to int, do func(ctx context.Context, i int) error) {
	all, ctx := errgroup.WithContext(c.t.Context())
	all.SetLimit(32)
	for i := from; i < to; i++ {
		all.Go(func() error { return do(ctx, i) })
	}
	if err := all.Wait(); err != nil {
		c.t.Fatal(err)
	}
}

func (c *crowd) growTo(namespaces, localPods int) {
	core, create := c.Clientset.CoreV1(), metav1.CreateOptions{}
	namespace := func(i int) string { return fmt.Sprint("team-", i) }
	for i := c.namespaces; i < namespaces; i++ {
		if _, err := core.Namespaces().Create(c.t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace(i)}}, create); err != nil {
			c.t.Fatal(err)
		}
		// Pods need it, and the controller that makes it may be busy. If that was first, all the better.
		_, _ = core.ServiceAccounts(namespace(i)).Create(c.t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}, create)
	}
	// The other pods come first and match no Service, which spares the controllers most of their work.
	c.each(1000*c.namespaces, 1000*namespaces, func(ctx context.Context, i int) error {
		template := backendTemplate("other")
		template.Name, template.Spec.NodeName = fmt.Sprint("other-", i), "n2"
		_, err := core.Pods(namespace(i/1000)).Create(ctx, &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}, create)
		return err
	})
	c.each(100*c.namespaces, 100*namespaces, func(ctx context.Context, i int) error {
		name := fmt.Sprint("app-", i%100)
		spec := corev1.ServiceSpec{Selector: map[string]string{"app": name}, Ports: []corev1.ServicePort{{Port: 80}}}
		if i%10 == 0 {
			spec.Type = corev1.ServiceTypeNodePort
		}
		_, err := core.Services(namespace(i/100)).Create(ctx, &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}, create)
		return err
	})
	c.each(c.localPods, localPods, func(ctx context.Context, i int) error {
		template := backendTemplate(fmt.Sprint("app-", i%100))
		// A template that named the node would pin the pod, so readyLocalPods stands in for its scheduler.
		template.Spec.SchedulerName, template.Labels["local"] = "none", strconv.Itoa(i)
		_, err := c.Clientset.AppsV1().Deployments(namespace(i%namespaces)).Create(ctx, &appsv1.Deployment{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("local-", i)},
			Spec:       appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template},
		}, create)
		return err
	})
	c.namespaces, c.localPods = namespaces, localPods
	c.readyLocalPods()
}

func (c *crowd) readyLocalPods() {
	var local []corev1.Pod
	lab.Eventually(c.t, 2*time.Minute, "the pods of n1", func() error {
		list, err := c.Clientset.CoreV1().Pods("").List(c.t.Context(), metav1.ListOptions{FieldSelector: "spec.schedulerName=none"})
		local = list.Items
		return unless(err == nil && len(local) == c.localPods, "there are %d: %v", len(local), err)
	})
	c.each(0, len(local), func(ctx context.Context, i int) error {
		if local[i].Spec.NodeName == "" {
			binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: local[i].Name}, Target: corev1.ObjectReference{Name: "n1"}}
			if err := c.Clientset.CoreV1().Pods(local[i].Namespace).Bind(ctx, binding, metav1.CreateOptions{}); err != nil {
				return err
			}
		}
		status := fmt.Appendf(nil, `{"status": {"phase": "Running", "podIP": %q, "podIPs": [{"ip": %[1]q}], "conditions": [{"type": "Ready", "status": "True"}]}}`,
			fmt.Sprint("10.78.1.", i+2))
		_, err := c.Clientset.CoreV1().Pods(local[i].Namespace).Patch(ctx, local[i].Name, types.MergePatchType, status, metav1.PatchOptions{}, "status")
		return err
	})
}

// loneAgent is a process on the lab's network that takes itself for n1's agent.
type loneAgent struct {
	t   testing.TB
	pid int
	dir string
}

const builtProgram = "../../bin/nodeagent"

func (c *crowd) startAgent(t testing.TB) loneAgent {
	dir, err := os.MkdirTemp("", "agent") // the test's own would be too long for a socket's path
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, "config.yaml"), []byte("triggers: {shutdown: false}"), 0o600)
	}
	command := exec.Command(builtProgram, "run", "--node=n1", "--kubeconfig="+c.Kubeconfig, "--config="+dir+"/config.yaml", "--state-dir="+dir, "--run-dir="+dir)
	command.Env = []string{"DBUS_SYSTEM_BUS_ADDRESS=unix:path=" + dir + "/no-bus"}
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
		_ = os.RemoveAll(dir)
	})
	agent := loneAgent{t: t, pid: command.Process.Pid, dir: dir}
	lab.Eventually(t, time.Minute, "the agent to answer", func() error {
		_, err := agent.ask("status")
		return err
	})
	return agent
}

func (a loneAgent) ask(command string) ([]byte, error) {
	output, err := exec.Command(builtProgram, command, "--json", "--run-dir="+a.dir).CombinedOutput()
	return output, unless(err == nil, "%v: %s", err, output)
}

func (a loneAgent) plan(wantReplaced int) {
	var plan api.Plan
	output, err := a.ask("plan")
	if err == nil {
		err = json.Unmarshal(output, &plan)
	}
	replaced := slices.DeleteFunc(slices.Clone(plan.Pods), func(p api.PlannedPod) bool { return p.Method != api.MethodReplaceFirst })
	if err != nil || len(replaced) != wantReplaced {
		a.t.Fatalf("%d of %d pods would be replaced first: %v\n%.2000s", len(replaced), wantReplaced, err, output)
	}
}

func (a loneAgent) proc(file string) string {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", a.pid, file))
	if err != nil {
		a.t.Fatal(err)
	}
	return string(text)
}

func (a loneAgent) megabytes(field string) float64 {
	kilobytes, _ := strconv.ParseFloat(regexp.MustCompile(field + `:\s+(\d+)`).FindStringSubmatch(a.proc("status"))[1], 64)
	return kilobytes * 1024 / 1e6
}

func (a loneAgent) cpu() (used time.Duration) {
	const userAndSystem, tick = 13, 10 * time.Millisecond
	for _, field := range strings.Fields(a.proc("stat"))[userAndSystem : userAndSystem+2] {
		ticks, _ := strconv.Atoi(field)
		used += time.Duration(ticks) * tick
	}
	return used
}
