//go:build lab

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/telemetry/webhook"
	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

const (
	webhookSecret  = "T0KEN-of-the-webhook"
	webhookURLFile = "/var/lib/nodeagent/webhook-url"
	signalSettings = "metrics: {listen: ':10287'}\nwebhook: {urlFile: " + webhookURLFile + "}\n" +
		"traffic: {quietFloor: 2s}\nbalancers: {settle: 6s}\n"
)

// One node is drained and comes back, with text logs and a receiver that hangs. Then the other
// is powered off, with JSON logs and a receiver that answers. Prometheus watches both.
func TestSignalsOfAPoweroff(t *testing.T) {
	s := &stage{t: t}
	s.start(lab.Options{})
	leaver, stayer := s.Node(1), s.Node(2)
	monitor := s.startMonitor()
	hooks := startReceiver(t)
	leaver.WriteFile(webhookURLFile, "\uFEFF"+hooks.url+"/answer/"+webhookSecret+"\r\n")
	stayer.WriteFile(webhookURLFile, hooks.url+"/hang/"+webhookSecret+"\n")
	s.deploy(web)
	balancer := s.labelBalancer(2*time.Second, healthChecks())
	s.installAgent(signalSettings+"log: {format: json}\n", nil)
	leaverTerminal, stayerTerminal := s.logIn(leaver), s.logIn(stayer)
	monitor.await("count(nodeagent_shutdown_protected == 1)", 2)
	monitor.await(`sum({__name__=~"nodeagent_(drain.*|out_of.*|signal_.*|shutdown_unprotected)"})`, 0)
	idleSteps := monitor.labelValues("nodeagent_drain_waiting", "step")

	s.reconfigureAgent(stayer, signalSettings+"triggers: {shutdown: false, cordon: true}\n")
	monitor.await(`nodeagent_shutdown_unprotected{node="n2", reason="TriggerOff"}`, 1)
	idleLog := s.agentLog(leaver)
	traffic := s.startLoad(load.Options{Addr: balancer.Addr().String(), Rate: 40})
	s.Kubectl("cordon", stayer.Name)
	monitor.await(`nodeagent_drains_total{node="n2", outcome="drained"}`, 1)
	monitor.await(`count(nodeagent_recent_drain_end_timestamp_seconds{drained_node="n2"})`, 2)
	s.Kubectl("uncordon", stayer.Name)
	monitor.await(`nodeagent_out_of_service{node="n2"}`, 0)
	if news := strings.TrimPrefix(s.agentLog(leaver), idleLog); news != "" {
		t.Errorf("an idle agent logged:\n%s", news)
	}
	time.Sleep(3 * time.Second) // the balancer's lag

	began := time.Now()
	s.powerOff(leaver, wholeDrain)
	wantNoLoss(t, traffic.Stop())

	monitor.await(`up{instance="`+leaver.IP+`:10287"}`, 0)
	monitor.await(`count(nodeagent_recent_drain_end_timestamp_seconds{drained_node="n1", trigger="shutdown", outcome="drained"})`, 1)
	monitor.await(`nodeagent_signal_failures_total{node="n2", signal="webhook"} > bool 0`, 1)
	monitor.await(`sum(max_over_time(nodeagent_signal_failures_total{node="n1"}[5m]))`, 0)
	monitor.await(`count(count_over_time(ALERTS{alertstate="firing", alertname!="NodeagentSignalFailing"}[5m])) or vector(0)`, 0)
	monitor.await(`count(ALERTS{alertstate="firing", alertname="NodeagentSignalFailing", node="n2"})`, 1)
	monitor.checkDashboard(began.Add(3*time.Second), map[string]float64{"Agents": 1, "Unprotected": 1, "Draining": 0, "Drains": 2, "Not clean": 0})

	hooks.check(t, leaver.Name, "drained", idleSteps)
	s.checkTerminal(leaver, leaverTerminal())
	if shown := stayerTerminal(); strings.Contains(shown, "nodeagent") {
		t.Errorf("a drain that holds no shutdown wrote to a terminal:\n%s", shown)
	}
	s.checkLog(leaver, parseJSONLine)
	s.checkLog(stayer, parseTextLine)
}

// Two shutdowns wait for a quiet entrance, and are cut short as the terminal says. One node is in
// host mode. The other has the chart's pod, the webhook's Secret, and no wall.
func TestSignalsOfDrainsCutShort(t *testing.T) {
	s := &stage{t: t}
	s.start(lab.Options{Nodes: 3})
	host, bare := s.Node(1), s.Node(2)
	monitor, hooks := s.startMonitor(), startReceiver(t)
	s.deploy(app{on: []int{3}, nodePorts: []int32{webPort}})
	const settings = "metrics: {listen: ':10287'}\n"
	s.Kubectl("label", "node", bare.Name, s.Node(3).Name, "agent=pod")
	s.Kubectl("-n", "kube-system", "create", "secret", "generic", "hook", "--from-literal=url="+hooks.url+"/answer/"+webhookSecret+"\n")
	s.installChart("../../deploy/helm/nodeagent", settings, nil, "hostMode=true", "nodeSelector.agent=pod", "webhook.secretName=hook")
	s.configureHost(host, settings, nil)
	host.WriteFile("/usr/bin/nodeagent", s.readFile("../../bin/nodeagent"))
	for _, unit := range []string{"nodeagent.service", "nodeagent-keeper.service", "nodeagent-stop.service"} {
		host.WriteFile("/etc/systemd/system/"+unit, s.readFile("../../systemd/"+unit))
	}
	host.Run("systemctl", "start", "nodeagent")
	bare.Run("rm", "/usr/bin/wall")
	terminal := s.logIn(host)
	monitor.await("count(nodeagent_shutdown_protected == 1)", 3)
	// A port with a rare client holds its node for the settle time.
	for _, n := range []*lab.Node{host, bare} {
		s.eventually(patience, "a request through "+n.Name, func() error { return unless(statusAt(n, webPort, "/") == http.StatusOK, "it failed") })
	}

	host.Poweroff()
	bare.Poweroff()
	s.eventually(time.Minute, "the line on the terminal", func() error { return unless(strings.Contains(terminal(), "touch"), "%q", terminal()) })
	s.awaitLog(bare, time.Minute, "/usr/bin/wall: it is missing")
	monitor.await(`nodeagent_signal_failures_total{node="n2", signal="terminals"}`, 1)
	monitor.await(`count(max by (node) (nodeagent_drain_waiting) == 1)`, 2)
	for _, n := range []*lab.Node{host, bare} {
		if left := n.Run("systemctl", "list-units", "--all", "--no-legend", "nodeagent-wall-*"); left != "" {
			t.Errorf("%s still has the unit %s", n.Name, left)
		}
		n.Run("touch", "/run/nodeagent/release")
	}
	host.WaitOff(wholeDrain)
	bare.WaitOff(wholeDrain)

	monitor.await("sum(up)", 1)
	monitor.await(`count(nodeagent_recent_drain_end_timestamp_seconds{outcome="incomplete"})`, 2)
	monitor.await(`count(ALERTS{alertstate="firing", alertname="NodeagentDrainNotClean"})`, 2)
	s.checkTerminal(host, terminal())
	hooks.check(t, bare.Name, "incomplete", monitor.labelValues("nodeagent_drain_waiting", "step"))
}

// reconfigureAgent gives one node's agent other settings.
func (s *stage) reconfigureAgent(n *lab.Node, settings string) {
	s.t.Helper()
	s.Kubectl("-n", "kube-system", "patch", "configmap", "nodeagent", "--type=merge", "-p", fmt.Sprintf(`{"data": {"config.yaml": %q}}`, settings))
	s.Kubectl("-n", "kube-system", "delete", "pod", "-l", "app.kubernetes.io/name=nodeagent", "--field-selector", "spec.nodeName="+n.Name)
}

type hookReceiver struct {
	url      string
	mu       sync.Mutex
	answered []webhook.Message
}

func startReceiver(t *testing.T) *hookReceiver {
	listener, err := net.Listen("tcp", lab.HostIP+":0")
	if err != nil {
		t.Fatal(err)
	}
	h := &hookReceiver{url: "http://" + listener.Addr().String()}
	routes := http.NewServeMux()
	routes.HandleFunc("POST /hang/", func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	})
	routes.HandleFunc("POST /answer/"+webhookSecret, func(_ http.ResponseWriter, r *http.Request) {
		var message webhook.Message
		_ = json.NewDecoder(r.Body).Decode(&message) // check finds it empty
		h.mu.Lock()
		defer h.mu.Unlock()
		h.answered = append(h.answered, message)
	})
	server := &http.Server{Handler: routes}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return h
}

// check also makes sure that each of the drain's steps had a series before it began.
func (h *hookReceiver) check(t *testing.T, node, outcome string, idleSteps []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	var got []string
	for _, m := range h.answered {
		t.Logf("webhook: %s", m.Text)
		got = append(got, fmt.Sprint(m.Node, " ", m.Event, " ", m.Drain.Outcome))
		for _, step := range m.Drain.Steps {
			if !slices.Contains(idleSteps, step.Name) {
				t.Errorf("nodeagent_drain_waiting does not start at zero for the step %s", step.Name)
			}
		}
	}
	if want := []string{node + " started ", node + " ended " + outcome}; !slices.Equal(got, want) {
		t.Errorf("the webhook got %q, want %q", got, want)
	}
}

// loginScript does what sshd does through PAM, which the nodes lack: it gives logind a session on its terminal.
const loginScript = `#!/bin/sh
busctl call org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager CreateSession 'uusssssussbssa(sv)' \
	0 $$ sshd tty user '' '' 0 "$(tty | cut -d/ -f3-)" '' true '' '' 0
echo logged in
exec sleep 600
`

// logIn opens a pseudo-terminal on the node, and returns a function that reads what it has shown.
func (s *stage) logIn(n *lab.Node) (shown func() string) {
	s.t.Helper()
	n.WriteFile("/usr/local/bin/log-in", loginScript)
	n.Run("systemd-run", "script", "--quiet", "--flush", "--command", "/usr/local/bin/log-in", "/var/log/terminal")
	shown = func() string {
		text, _ := n.ReadFile("/var/log/terminal")
		return text
	}
	s.eventually(time.Minute, "a terminal on "+n.Name, func() error { return unless(strings.Contains(shown(), "logged in"), "%q", shown()) })
	return shown
}

func (s *stage) checkTerminal(n *lab.Node, shown string) {
	s.t.Logf("the terminal on %s:\n%s", n.Name, shown)
	for _, want := range []string{
		"nodeagent is holding the shutdown", "for at most 4m5", "Waiting for ", "kubectl nodeagent status n1 --watch",
		"kubectl nodeagent release n1", "touch /run/nodeagent/release",
	} {
		if !strings.Contains(shown, want) {
			s.t.Errorf("the terminal lacks %q", want)
		}
	}
	if strings.Count(shown, "is holding") > 1 || strings.Contains(shown, "\x1b") {
		s.t.Error("the terminal has the message twice, or an escape sequence")
	}
}

type loggedLine struct{ Time, Level, Msg, Step, Event, Pod string }

func parseJSONLine(text string) (line loggedLine) {
	_ = json.Unmarshal([]byte(text), &line) // checkLog finds it empty
	return line
}

var textLine = regexp.MustCompile(`^time=(\S+) level=(\S+) msg=("(?:[^"\\]|\\.)*"|\S+)(?: step=(\S+))?(?: event=(\S+))?(?: pod=(\S+))?`)

func parseTextLine(text string) loggedLine {
	parts := textLine.FindStringSubmatch(text)
	if parts == nil {
		return loggedLine{}
	}
	return loggedLine{parts[1], parts[2], parts[3], parts[4], parts[5], parts[6]}
}

// checkLog takes a line that repeats the last one of its step, or any other of the agent's, for a poll.
func (s *stage) checkLog(n *lab.Node, parse func(string) loggedLine) {
	log := s.agentLog(n)
	last, seen := map[string]string{}, map[loggedLine]bool{}
	// kubelet may still have the log of the agent before.
	log = log[strings.LastIndex(log[:max(strings.LastIndex(log, "starting"), 0)], "\n")+1:]
	for text := range strings.Lines(log) {
		line := parse(text)
		if line.Time == "" || line.Level == "" || line.Msg == "" {
			s.t.Errorf("%s logged a line in another format: %s", n.Name, text)
		}
		line.Time = ""
		if line.Step == "" && seen[line] || line.Step != "" && last[line.Step] == line.Msg && !strings.HasPrefix(strings.Trim(line.Msg, `"`), "done") {
			s.t.Errorf("%s logged a line with no change: %s", n.Name, text)
		}
		last[line.Step], seen[line] = line.Msg, true
	}
	for _, step := range []string{"cordon", "label", "pods", "traffic", "close"} {
		if last[step] == "" {
			s.t.Errorf("%s logged nothing of the step %s", n.Name, step)
		}
	}
	if strings.Contains(log, webhookSecret) {
		s.t.Errorf("%s logged the webhook's URL", n.Name)
	}
	s.t.Logf("%s logged %d lines", n.Name, strings.Count(log, "\n"))
}
