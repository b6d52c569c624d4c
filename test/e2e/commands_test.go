//go:build lab

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/test/awsfake"
	"github.com/nodeagent/nodeagent/test/lab"
)

// cliStage has, on n1, a pod with no controller and an emptyDir, and one that its budget never lets go.
type cliStage struct {
	*faultStage
	n1 *lab.Node
}

func startCLIStage(t *testing.T) *cliStage {
	var noAgent *cliRun
	f := startFaultStage(t, faultOptions{beforeAgent: func(s *faultStage) {
		noAgent = s.background("drain", "n2")
		s.deploy(app{name: "stuck", on: []int{1}, editService: func(service *corev1.Service) { service.Spec.Selector["app"] = "none" }})
		s.budget("stuck", "stuck", "maxUnavailable: 0")
		s.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: scratch, labels: {app: scratch}}, spec: {nodeName: n1,
			containers: [{name: c, image: %q}], volumes: [{name: v, emptyDir: {}}]}}`, lab.BackendImage))
		noAgent.wantSentence("no agent runs on n2")
	}})
	s := &cliStage{faultStage: f, n1: f.Node(1)}
	s.eventually(time.Minute, "both nodes to show as protected", func() error {
		stdout, _, _ := s.nodeagent("status")
		return unless(strings.Contains(stdout, "2 of 2 nodes protected"), "%s", stdout)
	})
	return s
}

// TestCLIFromAWorkstation has TestFaultControl as its control.
func TestCLIFromAWorkstation(t *testing.T) {
	s := startCLIStage(t)
	s.refusals()
	s.asViewer()
	s.asPlugin()
	s.drainAndUndo()
	s.blockedDrain()
	wantNoLoss(t, s.takeTraffic())
	s.wantNoLeftovers()
}

func (s *cliStage) refusals() {
	s.background("status", "n7").wantSentence("no node named n7")
	s.background("report", "n1").wantSentence("no drain of n1")
	s.background("drain", "n1").wantSentence("--force, for pods that no controller would bring back (default/scratch)")
	s.background("drain", "n1", "--force").wantSentence("needs --delete-emptydir-data")
	s.background("release", "n1").want(0, "nothing to release")
	s.background("plan", "n1").want(0, "default/stuck")
	if stdout, stderr, exit := s.nodeagent("doctor"); exit == 1 || !strings.Contains(stdout, "n1") || !strings.Contains(stdout, "n2") {
		s.t.Errorf("doctor exited with %d, want it to check both nodes:\n%s%s", exit, stdout, stderr)
	}

	plan := decode[api.Plan](s.t, s.background("drain", "n1", "--dry-run", "--force", "--delete-emptydir-data", "--pod-selector=app!=stuck", "--json").want(0))
	for _, pod := range plan.Pods {
		if pod.Name == "scratch" && pod.Method != api.MethodEvict || strings.HasPrefix(pod.Name, "stuck") && pod.Method != api.MethodStay {
			s.t.Errorf("the dry run does not follow the flags: %+v", pod)
		}
	}
	if s.node(s.n1).Spec.Unschedulable {
		s.t.Error("a command that changes nothing has cordoned the node")
	}
}

func (s *cliStage) asViewer() {
	s.Kubectl("create", "serviceaccount", "viewer")
	s.Kubectl("create", "clusterrole", "node-viewer", "--verb=get,list", "--resource=nodes")
	s.Kubectl("create", "clusterrolebinding", "node-viewer", "--clusterrole=node-viewer", "--serviceaccount=default:viewer")
	token := strings.TrimSpace(s.Kubectl("create", "token", "viewer"))
	kubeconfig := filepath.Join(s.t.TempDir(), "config")
	if err := os.WriteFile(kubeconfig, []byte(strings.Replace(s.readFile(s.Kubeconfig), "token: admin", "token: "+token, 1)), 0o600); err != nil {
		s.t.Fatal(err)
	}
	viewer := func(args ...string) *cliRun {
		return s.startCLI(s.cliBinary(), append(args, "--kubeconfig="+kubeconfig, "--context=lab")...)
	}
	viewer("status").want(0, "unknown", "0 of 2 nodes protected")
	s.Kubectl("create", "clusterrole", "pod-viewer", "--verb=list", "--resource=pods")
	s.Kubectl("create", "clusterrolebinding", "pod-viewer", "--clusterrole=pod-viewer", "--serviceaccount=default:viewer")
	s.eventually(time.Minute, "the viewer to see the agents' pods", func() error {
		stdout, _, _ := viewer("status").wait()
		return unless(strings.Contains(stdout, "2 of 2 nodes protected"), "%s", stdout)
	})
	viewer("status", "n1").want(0, "in service, and protected", "Node's conditions")
	for _, command := range []string{"drain", "undo", "release", "plan", "doctor"} {
		viewer(command, "n1").wantSentence("permission to patch nodes")
	}
}

func (s *cliStage) asPlugin() {
	dir := s.t.TempDir()
	for _, name := range []string{"kubectl-nodeagent", "kubectl_complete-nodeagent"} {
		if err := os.Symlink(s.cliBinary(), filepath.Join(dir, name)); err != nil {
			s.t.Fatal(err)
		}
	}
	for command, want := range map[string]string{
		"nodeagent status":             "2 of 2 nodes protected",
		"nodeagent status node/n1":     "n1 is in service",
		"nodeagent drain --help":       "kubectl nodeagent drain worker-1",
		"__complete nodeagent drain n": "n1 n2 :4",
	} {
		kubectl := []string{"KUBECONFIG=" + s.Kubeconfig, "HOME=" + dir, "PATH=" + dir + ":" + os.Getenv("PATH"), lab.KubectlPath()}
		s.startCLI("env", append(kubectl, strings.Fields(command)...)...).want(0, want)
	}
}

func (s *cliStage) drainAndUndo() {
	changes, err := s.Clientset.CoreV1().Pods("default").Watch(s.t.Context(), metav1.ListOptions{LabelSelector: "app=scratch", ResourceVersion: "0"})
	if err != nil {
		s.t.Fatal(err)
	}
	grace := make(chan int64, 1)
	go func() {
		defer close(grace)
		for change := range changes.ResultChan() {
			if pod, ok := change.Object.(*corev1.Pod); ok && pod.DeletionGracePeriodSeconds != nil {
				grace <- *pod.DeletionGracePeriodSeconds
				return
			}
		}
	}()
	text, stream, cluster := s.background("status", "n1", "--watch"), s.background("status", "n1", "-w", "--json"), s.background("status", "-w")
	text.awaitOutput("n1 is in service", 1)
	args := []string{"drain", "n1", "--force", "--delete-emptydir-data", "--ignore-daemonsets", "--grace-period=7", "--pod-selector=app!=stuck"}
	first := s.background(args...)
	first.awaitOutput("n1 is draining", 1)
	first.interrupt().want(130, "the drain goes on", "nodeagent undo n1")
	s.t.Log("\n" + s.background(args...).want(0, "n1 is drained", "2 pods moved"))
	if health := s.group.Health(s.target(s.n1)); health == awsfake.Healthy {
		s.t.Error("the node is still in its balancer")
	}
	if drains := strings.Count(s.agentLog(s.n1), "draining the node"); drains != 1 {
		s.t.Errorf("the same command twice made %d drains, want 1", drains)
	}
	changes.Stop()
	if seconds := <-grace; seconds != 7 {
		s.t.Errorf("scratch got %d s to stop, want 7", seconds)
	}
	s.t.Log("\n" + s.background("report", "n1").want(0, "drained after", "request", "Nothing in use was cut"))

	text.awaitOutput("n1 is drained", 1)
	cluster.awaitOutput("n1 protected: yes drained", 1)

	// One watcher's leaving must not end the other's view.
	stream.interrupt().want(130, `"trend":[`, `"healthyElsewhere":1`, `"method":"replace first"`)
	s.background("undo", "n1").want(0, "n1 is in service")
	if s.node(s.n1).Spec.Unschedulable {
		s.t.Error("undo returned with the node still cordoned")
	}
	s.aws.awaitHealth(s.group, s.target(s.n1), awsfake.Healthy)
	text.awaitOutput("n1 is in service", 2)
	text.interrupt().want(130, "n1 is draining", "traffic: waiting for")
	cluster.interrupt().want(130, "n1 protected: yes draining")
}

func (s *cliStage) blockedDrain() {
	s.Kubectl("annotate", "node", "n1", "nodeagent/drain=true")
	before := s.awaitBlocked()
	s.kill(s.n1, "agent")
	s.awaitLog(s.n1, time.Minute, "resuming the drain")
	if after := s.awaitBlocked(); after.Drain.Deadline.Sub(before.Drain.Deadline).Abs() > time.Second {
		s.t.Errorf("a restart moved the deadline from %s to %s", before.Drain.Deadline, after.Drain.Deadline)
	}

	longer := s.background("drain", "n1", "--timeout=20m")
	s.eventually(patience, "the deadline to move out", func() error {
		left := time.Until(s.awaitBlocked().Drain.Deadline)
		return unless(left > 19*time.Minute, "%s is left", left)
	})
	s.t.Log("\n" + s.background("status", "n1").want(0, "Balancers", "Entrances", "default/stuck"))
	s.background("release", "n1").want(0, "Released", "cut short")
	longer.want(2, "the drain ended as failed")

	s.Kubectl("delete", "pdb", "stuck")
	if status := decode[api.Status](s.t, s.background("drain", "n1", "--json", "--timeout=2m").want(0)); status.Outcome != api.Drained {
		s.t.Errorf("the retry ended as %q", status.Outcome)
	}
	if undos := strings.Count(s.agentLog(s.n1), "putting the node back"); undos > 1 {
		s.t.Errorf("a retry put the node back: %d undos", undos)
	}
	s.background("undo", "n1").want(0)
	s.awaitNoMarks(s.n1)
}

// TestCLIOnTheNode has TestFaultControl as its control.
func TestCLIOnTheNode(t *testing.T) {
	s := startCLIStage(t)
	s.n1.WriteFile("/usr/local/bin/nodeagent", s.readFile(s.cliBinary()))
	s.onNode("status").want(0, "n1 is in service, and protected")
	s.onNode("status", "n2").wantSentence("this node is n1")
	s.onNode("plan").want(0, "default/stuck")
	if _, err := s.n1.TryRun("setpriv", "--reuid=65534", "nodeagent", "release"); err == nil || !strings.Contains(err.Error(), "only root") {
		s.t.Errorf("a user other than root got %v, want to be told to use sudo", err)
	}
	s.withoutTheAPIServer()

	// A file from before must not cut this drain short, and the shutdown sets the selector aside.
	s.n1.Run("touch", "/run/nodeagent/release")
	s.Kubectl("annotate", "node", "n1", `nodeagent/drain={"podSelector":"app=web"}`)
	s.awaitCordon()
	s.n1.Poweroff()
	s.awaitBlocked()
	s.background("undo", "n1").want(2, "n1 stays out", "trigger shutdown")
	s.awaitLog(s.n1, wholeDrain, "entrance drained")
	s.awaitReady("web", 2)
	s.t.Log("\n" + s.onNode("status").want(0, "the budget stuck"))
	watcher := s.background("status", "n1", "--watch")
	watcher.awaitOutput("n1 is draining", 1)
	s.n1.Run("touch", "/run/nodeagent/release")
	s.n1.WaitOff(patience)
	s.t.Log("\n" + s.background("report", "n1").want(0, "incomplete", "shutdown", "somebody touched"))
	watcher.awaitOutput("its drain was incomplete", 1)
	watcher.interrupt().want(130)
	wantNoLoss(t, s.takeTraffic())
	s.wantNoLeftovers()
	s.throughAReboot()
}

// throughAReboot starts with n1 off and cordoned.
func (s *cliStage) throughAReboot() {
	s.Kubectl("annotate", "node", "n1", "nodeagent/drain=true")
	cordonedAt := s.node(s.n1).Annotations["nodeagent/cordoned"]
	s.n1.Boot()
	s.eventually(time.Minute, "the agent to take up the request", func() error {
		stdout, stderr, _ := s.nodeagent("status", "n1")
		return unless(strings.Contains(stdout, "as a drain was requested"), "%s%s", stdout, stderr)
	})
	if now := s.node(s.n1).Annotations["nodeagent/cordoned"]; now != cordonedAt || now == "" {
		s.t.Errorf("the cordon of %q is now of %q, so the node was let back in", cordonedAt, now)
	}
	s.onNode("undo").want(0, "n1 is in service")
	s.aws.awaitHealth(s.group, s.target(s.n1), awsfake.Healthy)
}

func (s *cliStage) withoutTheAPIServer() {
	rule := []string{"OUTPUT", "-p", "tcp", "-d", lab.HostIP, "--dport", "6443", "-j", "REJECT", "--reject-with", "tcp-reset"}
	s.n1.Run(append([]string{"iptables", "-I"}, rule...)...)
	s.onNode("drain").wantSentence("cannot list the node's pods")
	s.onNode("drain", "--force", "--delete-emptydir-data", "--timeout=4s").want(2, "the API server")
	s.onNode("report").want(0, "failed after")
	s.n1.Run(append([]string{"iptables", "-D"}, rule...)...)
	s.eventually(time.Minute, "the request and its report to reach the Node", func() error {
		annotations := s.node(s.n1).Annotations
		return unless(annotations["nodeagent/drain"] != "" && annotations["nodeagent/last-drain"] != "", "it has %v", annotations)
	})
	s.onNode("undo").want(0, "n1 is in service")
	s.aws.awaitHealth(s.group, s.target(s.n1), awsfake.Healthy)
	s.eventually(time.Minute, "the agent to watch its Node again", func() error {
		_, stderr, exit := s.nodeagent("status", "n1")
		return unless(exit == 0, "%s", stderr)
	})
}

func (s *cliStage) awaitCordon() {
	s.t.Helper()
	s.eventually(patience, "the cordon", func() error { return unless(s.node(s.n1).Spec.Unschedulable, "none yet") })
}

func (s *cliStage) awaitBlocked() (status api.Status) {
	s.t.Helper()
	s.eventually(patience, "the status to name the budget", func() error {
		time.Sleep(500 * time.Millisecond) // the agent limits the rate of questions
		stdout, stderr, _ := s.nodeagent("status", "n1", "--json")
		status = api.Status{}
		_ = json.Unmarshal([]byte(stdout), &status)
		return unless(len(status.Pods) > 0 && strings.Contains(fmt.Sprint(status.Pods), "the budget stuck"), "%s%s", stdout, stderr)
	})
	return status
}

func (s *cliStage) wantNoLeftovers() {
	s.t.Helper()
	s.eventually(patience, "the commands' annotations to go", func() error {
		for _, n := range s.Nodes() {
			for key := range s.node(n).Annotations {
				for _, prefix := range []string{"ask-", "answer-", "watch-", "status", "drain"} {
					if strings.HasPrefix(key, "nodeagent/"+prefix) {
						return fmt.Errorf("%s has %s", n.Name, key)
					}
				}
			}
		}
		return nil
	})
}

// onNode runs a command as root on n1, which has no kubeconfig.
func (s *cliStage) onNode(args ...string) cliResult {
	s.t.Helper()
	const script = `nodeagent "$@" 2>/run/cli-stderr; echo "--$?--"; cat /run/cli-stderr`
	stdout, rest, _ := strings.Cut("\n"+s.n1.Run(append([]string{"sh", "-c", script, "sh"}, args...)...), "\n--")
	exit, stderr, _ := strings.Cut(rest, "--\n")
	return cliResult{t: s.t, args: args, stdout: strings.TrimPrefix(stdout, "\n"), stderr: stderr, exit: decode[int](s.t, exit)}
}

func (s *stage) background(args ...string) *cliRun {
	s.t.Helper()
	return s.startCLI(s.cliBinary(), append(args, "--kubeconfig="+s.Kubeconfig)...)
}

type cliResult struct {
	t              testing.TB
	args           []string
	stdout, stderr string
	exit           int
}

// want checks the exit code, and that each text was printed, however wrapped. It returns standard output.
func (r cliResult) want(exit int, texts ...string) string {
	r.t.Helper()
	all := r.stdout + "\n" + r.stderr
	oneLine := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	ok := r.exit == exit && !strings.Contains(all, "\x1b")
	for _, text := range texts {
		ok = ok && strings.Contains(oneLine(all), oneLine(text))
	}
	if !ok {
		r.t.Errorf("nodeagent %s exited with %d, want %d and plain text with %q:\n%s", r.args, r.exit, exit, texts, all)
	}
	return r.stdout
}

func (r cliResult) wantSentence(text string) {
	r.t.Helper()
	if r.want(1, text); r.stdout != "" || strings.Count(r.stderr, "\n") != 1 {
		r.t.Errorf("nodeagent %s printed more than one line:\n%s%s", r.args, r.stdout, r.stderr)
	}
}

func (r *cliRun) result() cliResult {
	r.stage.t.Helper()
	stdout, stderr, exit := r.wait()
	return cliResult{t: r.stage.t, args: r.Args[1:], stdout: stdout, stderr: stderr, exit: exit}
}

func (r *cliRun) want(exit int, texts ...string) string {
	r.stage.t.Helper()
	return r.result().want(exit, texts...)
}

func (r *cliRun) wantSentence(text string) {
	r.stage.t.Helper()
	r.result().wantSentence(text)
}

func (r *cliRun) awaitOutput(text string, times int) {
	r.stage.t.Helper()
	r.stage.eventually(patience, fmt.Sprintf("nodeagent %s to print %q", r.Args[1:], text), func() error {
		return unless(strings.Count(r.stdout.String(), text) >= times, "it has printed:\n%s%s", &r.stdout, &r.stderr)
	})
}

func (r *cliRun) interrupt() *cliRun {
	_ = r.Process.Signal(os.Interrupt) // its exit code shows if it had ended
	return r
}

func decode[T any](t testing.TB, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Errorf("%v in:\n%s", err, text)
	}
	return value
}
