//go:build lab

package e2e

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	rolls "github.com/nodeagent/nodeagent/internal/fleet"
	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

// firmware boots the nodes that go off, which the lab's do not do by themselves.
type firmware struct {
	mu      sync.Mutex
	broken  map[string]bool
	booted  []string
	mostOut int
}

func (s *stage) bootWhenOff() *firmware {
	f := &firmware{broken: map[string]bool{}}
	ctx, stop := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	s.t.Cleanup(func() { stop(); running.Wait() })
	running.Go(func() {
		every(ctx, 200*time.Millisecond, func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			if cordoned, err := s.Clientset.CoreV1().Nodes().List(ctx, metav1.ListOptions{FieldSelector: "spec.unschedulable=true"}); err == nil {
				f.mostOut = max(f.mostOut, len(cordoned.Items))
			}
			for _, n := range s.Nodes() {
				if n.IsOff() && !f.broken[n.Name] {
					f.booted = append(f.booted, n.Name)
					n.PowerOn()
				}
			}
		})
	})
	return f
}

func (f *firmware) setBroken(n *lab.Node, broken bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.broken[n.Name] = broken
}

// want takes the boots so far in the order of their names.
func (f *firmware) want(t testing.TB, booted string, mostOut int) {
	t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if got := strings.Join(slices.Sorted(slices.Values(f.booted)), " "); got != booted || f.mostOut != mostOut {
		t.Errorf("%q have booted, with up to %d out; want %q and %d", got, f.mostOut, booted, mostOut)
	}
}

func (s *stage) wantNothingLeftOfARoll(neverDrained ...*lab.Node) {
	s.t.Helper()
	s.awaitNoTurns()
	for _, n := range s.Nodes() {
		s.awaitNoMarks(n)
		if err := leftInJournal(n); slices.Contains(neverDrained, n) {
			if !errors.Is(err, fs.ErrNotExist) {
				s.t.Errorf("%s has a journal, so it has been drained", n.Name)
			}
		} else if err != nil {
			s.t.Errorf("on %s: %v", n.Name, err)
		}
		if tables := n.Run("nft", "list", "tables"); regexp.MustCompile("nodeagent-(checks|ask|shutdown)").MatchString(tables) {
			s.t.Errorf("%s still has a drain's rules:\n%s", n.Name, tables)
		}
		for _, key := range []string{"nodeagent/drain", "nodeagent/roll"} {
			if metav1.HasAnnotation(s.node(n).ObjectMeta, key) {
				s.t.Errorf("%s still has %s", n.Name, key)
			}
		}
	}
	left := s.Kubectl("get", "leases,poddisruptionbudgets", "--all-namespaces", "-o", "name")
	for _, name := range []string{"/nodeagent-roll", "/nodeagent-disruption-", "policy/nodeagent-"} {
		if strings.Contains(left, name) {
			s.t.Errorf("%s is among:\n%s", name, left)
		}
	}
}

// rollUnderLoad has all clients outside the cluster, as every node goes down.
func (c *ordinaryCluster) rollUnderLoad() {
	c.t.Helper()
	note, addr := rand.Text(), c.balancer.Addr().String()
	c.shell("deployment/notes", "echo "+note+" >/data/note")
	requests := map[string]*load.Generator{}
	for _, name := range slices.Concat(behindIngress, behindCaller) {
		options := load.Options{Addr: addr, Path: "/" + name + "/", Rate: 20, SlowEvery: -1, Probe: true}
		c.eventually(time.Minute, name+" to answer", func() error {
			probe := load.Start(options)
			time.Sleep(500 * time.Millisecond)
			result := probe.Stop()
			return unless(result.Failed == 0, "%s", result)
		})
		requests[name] = load.Start(load.Options{Addr: addr, Path: options.Path, Rate: 10})
		defer requests[name].Stop()
	}
	keptAlive := load.StartSteady(addr+"/api", 12, load.HTTP1, 4*steadyRequest)
	defer keptAlive.Stop()
	time.Sleep(warmUp)

	roll := c.background("roll", "--yes", "--json")
	result := decode[rolls.Progress](c.t, roll.want(0, "Rebooted 3"))
	c.t.Logf("%+v\n%s", result.Nodes, roll.stderr.String())
	wantNoLoss(c.t, total(slices.Collect(maps.Values(requests))...))
	wantNoLoss(c.t, keptAlive.Stop())
	c.awaitWorkloads()
	if got := c.shell("deployment/notes", "cat /data/note || true"); got != note {
		c.t.Errorf("the emptyDir has %q, want %q", got, note)
	}
	c.wantNothingLeftOfARoll()
}

// TestOrdinaryClusterPoweroff has the controls.
func TestRollRebootsTheOrdinaryCluster(t *testing.T) {
	c := (&stage{t: t}).startOrdinary(lab.Options{})
	machines := c.bootWhenOff()
	c.rollUnderLoad()
	machines.want(t, "n1 n2 n3", 1)
	t.Log("\n" + c.background("report", "n1").want(0, "drained", "a reboot was requested"))
	t.Log("\n" + c.background("report").want(0, "drained"))
	c.background("status", "--check").want(0)
}

// TestFaultControl is the control of this and the following.
func TestRollStopsAtANodeThatStaysOffAndResumesAfterAKill(t *testing.T) {
	s := startFaultStage(t, faultOptions{})
	machines, n1, n2 := s.bootWhenOff(), s.Node(1), s.Node(2)
	s.background("roll").want(1, "n1", "n2", "nothing was changed")
	s.background("roll", "--if-required", "--yes").want(0, "it requires no reboot")

	machines.setBroken(n1, true)
	s.background("roll", "--yes", "--return-timeout=8s").want(2, "stopped at n1", "nodeagent release n1")
	machines.want(t, "", 1)
	t.Log("\n" + s.background("status", "--check").want(2, "off", "turn"))
	s.background("plan", "n2").want(0, "went down and is not back: n1")

	machines.setBroken(n1, false)
	killed := s.background("roll", "--yes")
	s.awaitLog(n2, wholeDrain, "draining the node")
	s.background("roll", "n1", "--yes").wantSentence("a roll is running already")
	if err := killed.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	killed.wait()
	t.Log("\n" + s.background("roll", "--yes").want(0, "goes on with a roll that has stopped", "Rebooted 2"))
	machines.want(t, "n1 n2", 1)
	s.wantNothingLeftOfARoll()
	wantNoLoss(t, s.takeTraffic())
}

// The pod has no controller, so it stays, and it is Ready only with a file that a reboot takes from it.
func TestRollHeedsAPodThatStays(t *testing.T) {
	s := startFaultStage(t, faultOptions{})
	machines, n1, n2 := s.bootWhenOff(), s.Node(1), s.Node(2)
	container := shellContainer("app", "")
	container.ReadinessProbe = &corev1.Probe{PeriodSeconds: 1, ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"cat", "/unsealed"}}}}
	s.Apply(fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: vault, labels: {app: vault}}, spec: {nodeName: n1, containers: [%s]}}", asJSON(container)))
	unseal := func() {
		s.eventually(time.Minute, "the pod to run", func() error {
			_, err := s.TryKubectl("exec", "vault", "--", "touch", "/unsealed")
			return err
		})
		s.awaitReadyOn(n1, "vault", time.Minute)
	}
	unseal()
	s.budget("vault", "vault", "minAvailable: 1")
	s.Kubectl("wait", "--for=jsonpath={.status.currentHealthy}=1", "pdb/vault")

	roll := s.background("roll", "n1", "--yes", "--return-timeout=30s")
	roll.awaitOutput("is held by the budget vault", 1)
	s.awaitLog(n1, wholeDrain, "the budget vault")
	time.Sleep(faultSettle)
	machines.want(t, "", 1)
	s.Kubectl("delete", "pdb/vault")
	t.Log("\n" + roll.want(2, "still waiting for its pods to be Ready: default/vault"))
	s.background("status", "--check").want(2, "not back in full")
	s.background("roll", "n2", "--yes").wantSentence("n1 is still out")

	unseal()
	s.background("roll", "n1", "--yes").want(0, "Rebooted 1")
	machines.want(t, "n1", 1)
	s.wantNothingLeftOfARoll(n2)
	s.background("status", "--check").want(0)
	wantNoLoss(t, s.takeTraffic())

	n2.Run("systemctl", "stop", "kubelet")
	s.Kubectl("patch", "node", "n2", "--subresource=status", "-p", `{"status": {"conditions": [{"type": "Ready", "status": "False"}]}}`)
	s.background("wait", "n2", "--timeout=6s").want(2, "the Node to be Ready")
}

func TestRollKeepsWithinMaxOut(t *testing.T) {
	s := startFaultStage(t, faultOptions{cluster: lab.Options{Nodes: 3}, settings: "turns: {atOnce: 3}\n"})
	machines := s.bootWhenOff()
	for _, n := range s.Nodes() {
		n.Run("touch", "/run/reboot-required")
	}
	s.Kubectl("label", "nodes", "--all", "--overwrite", "topology.kubernetes.io/zone=a")
	t.Log("\n" + s.background("roll", "--yes", "--max-out=2", "--if-required").want(0, "Rebooted 3"))
	machines.want(t, "n1 n2 n3", 2)
	s.wantNothingLeftOfARoll()
	wantNoLoss(t, s.takeTraffic())
}

// sshToNodes returns a program in ssh's place, which can run commands on lab nodes and nowhere else.
func (s *stage) sshToNodes() string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		command, _ := io.ReadAll(r.Body)
		for _, n := range s.Nodes() {
			if "/"+n.Name == r.URL.Path {
				if out, err := n.TryRun("sh", "-c", string(command)); err == nil {
					_, _ = io.WriteString(w, out)
					return
				}
			}
		}
		w.WriteHeader(http.StatusBadGateway)
	}))
	s.t.Cleanup(server.Close)
	path := filepath.Join(s.t.TempDir(), "ssh")
	s.writeProgram(path, fmt.Sprintf("#!/bin/sh\nshift $(($# - 2))\nexec curl -fsS --noproxy '*' --data-raw \"$2\" %s/\"$1\"\n", server.URL))
	return path
}

func (s *stage) writeProgram(path, text string) {
	s.t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o700); err != nil {
		s.t.Fatal(err)
	}
}

func TestRollByTheDocumentedAnsiblePlaybook(t *testing.T) {
	s := startFaultStage(t, faultOptions{})
	machines, dir := s.bootWhenOff(), t.TempDir()
	_, playbook, _ := strings.Cut(s.readFile("../../docs/maintenance.md"), "```yaml\n")
	playbook, _, _ = strings.Cut(playbook, "```")
	s.writeProgram(dir+"/reboot.yaml", playbook)
	inventory := fmt.Sprintf("[workers]\nn1\nn2\n[workers:vars]\nansible_connection=ssh\nansible_user=root\nansible_ssh_executable=%s\n", s.sshToNodes())
	for _, err := range []error{
		os.WriteFile(dir+"/hosts", []byte(inventory), 0o600), os.Symlink(s.cliBinary(), dir+"/kubectl-nodeagent"), os.Symlink(lab.KubectlPath(), dir+"/kubectl"),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	t.Log(s.startCLI("env", "KUBECONFIG="+s.Kubeconfig, "HOME="+dir, "PATH="+dir+":"+os.Getenv("PATH"), "LC_ALL=C.UTF-8",
		"ansible-playbook", "-i", dir+"/hosts", dir+"/reboot.yaml").want(0))
	machines.want(t, "n1 n2", 1)
	s.wantNothingLeftOfARoll()
	wantNoLoss(t, s.takeTraffic())
}
