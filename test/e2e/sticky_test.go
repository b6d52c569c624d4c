//go:build lab

package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/test/haproxy"
	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

const (
	stickyIdle = 4 * time.Second
	// stickyStay is how long the first users go on after the drain has begun.
	stickyStay       = 14 * time.Second
	stickyAgentCheck = noBalancer + `haproxy: {agentCheck: {address: ":10289"}}`
)

// stickyProxy is HAProxy in cookie mode. Its backend web has the servers n1 and n2, named for their pods' nodes.
type stickyProxy struct {
	*haproxy.Process
	stage      *stage
	front, api string
}

func (s *stage) startStickyProxy(backends string) *stickyProxy {
	front, api := haproxy.Listen(s.t, lab.HostIP), haproxy.Listen(s.t, lab.HostIP)
	p := &stickyProxy{stage: s, front: front.Addr().String(), api: api.Addr().String()}
	p.Process = haproxy.StartConfig(s.t, `
  stats socket fd@4 level admin
defaults
  mode http
  timeout connect 1s
  timeout client 10s
  timeout server 10s
  retries 0
  option http-server-close
  default-server check inter 1s fall 3 rise 1
frontend front
  bind fd@3
  default_backend web
backend web
  balance roundrobin
  cookie server insert indirect nocache
`+backends, front, api)
	return p
}

func (p *stickyProxy) status(backend, server string) string {
	return p.Stats(backend)[server]["status"]
}

// awaitN1 returns when it first saw the server n1 with the status.
func (p *stickyProxy) awaitN1(backend, want string) time.Time {
	p.stage.t.Helper()
	p.stage.eventually(time.Minute, fmt.Sprintf("%s/n1 to be %s", backend, want), func() error {
		got := p.status(backend, "n1")
		return unless(strings.HasPrefix(got, want), "it is %s", got)
	})
	return time.Now()
}

// deploySticky returns the pods on the first and the second node.
func (s *stage) deploySticky(edit func(*corev1.PodTemplateSpec)) (first, second corev1.Pod) {
	s.start(lab.Options{})
	s.deploy(app{on: []int{1, 2}, nodePorts: []int32{webPort}, edit: func(d *appsv1.Deployment) { edit(&d.Spec.Template) }})
	pods := s.pods("app=web")
	if pods[0].Spec.NodeName != s.Node(1).Name {
		return pods[1], pods[0]
	}
	return pods[0], pods[1]
}

func stickyServer(pod corev1.Pod, agentCheck bool) string {
	line := fmt.Sprintf("  server %s %s:%d cookie %[1]s", pod.Spec.NodeName, pod.Status.PodIP, backendPort)
	if agentCheck {
		line += fmt.Sprintf(` agent-check agent-inter 1s agent-port 10289 agent-addr %s agent-send "%s\n"`, pod.Status.HostIP, pod.Status.PodIP)
	}
	return line + "\n"
}

func (s *stage) stickyNodes(options string) string {
	lines := "backend nodes\n"
	for _, n := range s.Nodes() {
		lines += fmt.Sprintf("  server %s %s:%d %s\n", n.Name, n.IP, webPort, options)
	}
	return lines
}

// stickyUsers each log in once, and then come back every second. None retries.
type stickyUsers struct {
	running            sync.WaitGroup
	dismissFirst, shut func()

	mu       sync.Mutex
	sessions [][]load.Request
}

// startStickyUsers starts four users at each proxy who stay until they are dismissed, and a stream of short visits.
func (s *stage) startStickyUsers(proxies ...*stickyProxy) *stickyUsers {
	dismissed, shut := make(chan struct{}), make(chan struct{})
	u := &stickyUsers{dismissFirst: sync.OnceFunc(func() { close(dismissed) }), shut: sync.OnceFunc(func() { close(shut) })}
	s.t.Cleanup(func() { u.stop() })
	for _, p := range proxies {
		s.awaitServing(p.front)
		for range 4 {
			u.running.Go(func() { u.visit(p.front, 1000, dismissed) })
			time.Sleep(50 * time.Millisecond)
		}
		u.running.Go(func() {
			for {
				select {
				case <-shut:
					return
				case <-time.After(200 * time.Millisecond):
					u.running.Go(func() { u.visit(p.front, 3, shut) })
				}
			}
		})
	}
	time.Sleep(2 * time.Second)
	return u
}

func (u *stickyUsers) visit(addr string, requests int, leave <-chan struct{}) {
	jar, _ := cookiejar.New(nil) // it fails only on bad options
	client := &http.Client{Jar: jar, Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	var session []load.Request
	defer func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.sessions = append(u.sessions, session)
	}()
	for range requests {
		r := stickyRequest(client, addr)
		if session = append(session, r); !r.OK() {
			load.Report(load.Loss{Addr: addr, Start: r.Start, End: time.Now(), Cause: r.Cause})
			return
		}
		select {
		case <-leave:
			return
		case <-time.After(time.Second):
		}
	}
}

func stickyRequest(client *http.Client, addr string) load.Request {
	r := load.Request{Start: time.Now()}
	response, err := client.Get("http://" + addr + "/session")
	if err != nil {
		r.Cause, r.Err = load.Other, err
		return r
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body)
	if r.Status, r.Pod = response.StatusCode, response.Header.Get("X-Pod"); r.Status != http.StatusOK {
		r.Err = fmt.Errorf("status %d", r.Status)
		r.Cause = load.Cause(r.Err.Error())
	}
	return r
}

// stop counts a failed request for each lost session.
func (u *stickyUsers) stop() load.Result {
	u.dismissFirst()
	u.shut()
	u.running.Wait()
	result := load.Result{Failures: map[load.Cause][]load.Request{}}
	for _, session := range u.sessions {
		result.Sent += len(session)
		if last := session[len(session)-1]; !last.OK() {
			result.Failed++
			result.Failures[last.Cause] = append(result.Failures[last.Cause], last)
		}
	}
	return result
}

// wantDrained checks that bound clients reached the pod at least until boundUntil, and that no
// new one did at a time that isDrained covers.
func (u *stickyUsers) wantDrained(t testing.TB, pod corev1.Pod, boundUntil time.Time, isDrained func(time.Time) bool) {
	t.Helper()
	var lastBound time.Time
	newcomers := 0
	for _, session := range u.sessions {
		first, last := session[0], session[len(session)-1]
		if isDrained(first.Start) {
			if newcomers++; first.Pod == pod.Name {
				t.Errorf("a new client reached the drained pod at %s", first.Start.Format(time.StampMilli))
			}
		}
		if last.Pod == pod.Name && last.Start.After(lastBound) {
			lastBound = last.Start
		}
	}
	if newcomers < 10 || lastBound.Before(boundUntil) {
		t.Errorf("want new clients, and bound ones until %s: got %d, and until %s", boundUntil.Format(time.StampMilli), newcomers, lastBound.Format(time.StampMilli))
	}
}

// stickyPowerOff dismisses the first users in mid-drain, and returns when that was.
func (s *stage) stickyPowerOff(users *stickyUsers, meanwhile func()) (dismissed time.Time) {
	began := time.Now()
	s.Node(1).Poweroff()
	if !s.control {
		meanwhile()
		time.Sleep(time.Until(began.Add(stickyStay)))
		users.dismissFirst()
	}
	dismissed = time.Now()
	off := s.Node(1).WaitOff(wholeDrain)
	s.t.Logf("n1 was off after %s", off.Sub(began).Round(100*time.Millisecond))
	time.Sleep(aftermath)
	return dismissed
}

func TestStickyRuntimeAPI(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		leaving, staying := s.deploySticky(func(pod *corev1.PodTemplateSpec) {
			pod.Annotations["nodeagent/sticky-idle"], pod.Annotations["nodeagent/sticky-limit"] = stickyIdle.String(), "3m"
		})
		// The checks are HTTP, which the connection table would take for clients.
		backends := "  option httpchk GET /healthz\n" + stickyServer(leaving, false) + stickyServer(staying, false) +
			"  server spare 127.0.0.1:8080 cookie spare disabled\n" +
			"backend admin\n" + stickyServer(leaving, false) + s.stickyNodes("")
		a, b := s.startStickyProxy(backends), s.startStickyProxy(backends)
		a.Command("set server admin/n1 state maint")
		b.Command("set server admin/n1 state maint")
		s.installAgent(noBalancer+fmt.Sprintf("haproxy: {instances: [%q, %q]}", a.api, b.api), nil)
		users := s.startStickyUsers(a, b)

		var drained, reloaded, repaired time.Time
		dismissed := s.stickyPowerOff(users, func() {
			replacement := s.awaitStickyReplacement(leaving, staying)
			for _, p := range []*stickyProxy{a, b} {
				p.Command("set server web/spare addr " + replacement.Status.PodIP + "; set server web/spare state ready")
			}
			a.awaitN1("web", "DRAIN")
			drained = b.awaitN1("web", "DRAIN")
			a.awaitN1("nodes", "DRAIN")
			time.Sleep(2 * time.Second)
			// A user who is bound to the spare slot would lose it in this reload, whatever the agent does.
			s.keepInConfig(b, "127.0.0.1:8080 cookie spare disabled", replacement.Status.PodIP+":8080 cookie spare")
			reloaded = time.Now()
			b.Reload()
			repaired = b.awaitN1("web", "DRAIN")
			b.awaitN1("nodes", "DRAIN")
			s.t.Logf("the reload was repaired within %s", repaired.Sub(reloaded).Round(10*time.Millisecond))
		})
		result := users.stop()
		if s.control {
			return result
		}
		users.wantDrained(s.t, leaving, dismissed.Add(-2*time.Second), func(at time.Time) bool {
			// A request that started just before the reload can reach the new process.
			return at.After(drained) && (at.Before(reloaded.Add(-100*time.Millisecond)) || at.After(repaired))
		})
		s.wantLog(s.Node(1), "without a bound client", "freed a slot", drainedCleanly)
		// The slot is left to its health check: given a living pod, it serves with no agent's help.
		a.awaitN1("web", "DOWN")
		a.Command("set server web/n1 addr " + staying.Status.PodIP)
		a.awaitN1("web", "UP")

		s.Node(1).Boot()
		a.awaitN1("nodes", "UP")
		b.awaitN1("nodes", "UP")
		if got := a.status("admin", "n1"); got != "MAINT" {
			s.t.Errorf("the operator's maint has become %s", got)
		}
		return result
	})
}

// keepInConfig edits the file for the next reload, as a controller does beside the runtime API.
func (s *stage) keepInConfig(p *stickyProxy, old, replacement string) {
	path := filepath.Join(filepath.Dir(p.Socket()), "haproxy.cfg")
	if err := os.WriteFile(path, []byte(strings.Replace(s.readFile(path), old, replacement, 1)), 0o600); err != nil {
		s.t.Fatal(err)
	}
}

func (s *stage) awaitStickyReplacement(leaving, staying corev1.Pod) (replacement corev1.Pod) {
	s.eventually(time.Minute, "the replacement to be Ready", func() error {
		for _, replacement = range s.pods("app=web") {
			if replacement.UID != leaving.UID && replacement.UID != staying.UID && kube.IsReady(&replacement) {
				return nil
			}
		}
		return errors.New("it is not")
	})
	return replacement
}

func TestStickyAgentCheck(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		leaving, staying := s.deploySticky(func(pod *corev1.PodTemplateSpec) {
			pod.Annotations["nodeagent/sticky-idle"], pod.Annotations["nodeagent/sticky-limit"] = stickyIdle.String(), "all day"
		})
		p := s.startStickyProxy(stickyServer(leaving, true) + stickyServer(staying, true) + s.stickyNodes("agent-check agent-inter 1s agent-port 10289"))
		p.Command("set server nodes/n2 state maint")
		s.installAgent(stickyAgentCheck, nil)
		users := s.startStickyUsers(p)

		var drained time.Time
		dismissed := s.stickyPowerOff(users, func() {
			drained = p.awaitN1("web", "DRAIN")
			p.awaitN1("nodes", "DRAIN")
		})
		result := users.stop()
		if s.control {
			return result
		}
		users.wantDrained(s.t, leaving, dismissed.Add(-2*time.Second), drained.Before)
		s.wantLog(s.Node(1), "without a bound client", "its limit for bound clients is 1h0m0s, but this drain has only", drainedCleanly)
		events := s.Kubectl("get", "events", "--field-selector=reason=BadAnnotation,involvedObject.name="+leaving.Name, "-o", "jsonpath={.items[*].message}")
		if !strings.Contains(events, `sticky-limit="all day" and using 1h0m0s`) {
			s.t.Errorf("want an Event on the pod for its bad annotation, got %q", events)
		}

		s.Node(1).Boot()
		p.awaitN1("nodes", "UP")
		if got := p.status("nodes", "n2"); got != "MAINT" {
			s.t.Errorf("the operator's maint has become %s", got)
		}
		return result
	})
}

// No node leaves here. The pod's own preStop hook is long enough for the sessions that it has, but not for later ones.
func TestStickyTerminatingPod(t *testing.T) {
	compare(t, func(s *stage) load.Result {
		leaving, staying := s.deploySticky(func(pod *corev1.PodTemplateSpec) {
			pod.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 10}}}
		})
		p := s.startStickyProxy(stickyServer(leaving, true) + stickyServer(staying, true))
		s.installAgent(stickyAgentCheck, nil)
		users := s.startStickyUsers(p)

		s.Kubectl("delete", "pod", leaving.Name, "--wait=false")
		deleted := time.Now()
		var drained time.Time
		if !s.control {
			drained = p.awaitN1("web", "DRAIN")
		}
		time.Sleep(time.Until(deleted.Add(6 * time.Second)))
		users.dismissFirst()
		p.awaitN1("web", "DOWN")
		time.Sleep(aftermath)
		result := users.stop()
		if !s.control {
			users.wantDrained(s.t, leaving, deleted.Add(4*time.Second), drained.Before)
		}
		return result
	})
}
