package gcp

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/trigger"
	"github.com/nodeagent/nodeagent/test/gcpfake"
)

// scene is an instance, and what its triggers have said and logged.
type scene struct {
	*gcpfake.Instance
	cloud      *gcpfake.Cloud
	t          *testing.T
	settings   config.GCP
	nodeHasGPU bool

	mu   sync.Mutex
	said []string
	log  strings.Builder
}

func run(t *testing.T, test func(s *scene)) {
	synctest.Test(t, func(t *testing.T) {
		s := &scene{t: t, cloud: gcpfake.New(t), settings: config.Default().GCP}
		s.Instance = s.cloud.AddInstance(gcpfake.InstanceOptions{Name: "n1", Zone: "us-central1-a", IP: netip.MustParseAddr("10.0.0.1")})
		test(s)
	})
}

func (s *scene) watch() []trigger.Source {
	triggers := Triggers(s.Client(), s.settings, func() bool { return s.nodeHasGPU }, slog.New(slog.NewTextHandler(s, nil)))
	ctx, cancel := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	for _, trigger := range triggers {
		running.Go(func() { trigger.Watch(ctx, s) })
	}
	s.t.Cleanup(func() {
		cancel()
		running.Wait()
	})
	return slices.Collect(maps.Keys(triggers))
}

// watchIdle returns with both triggers in a long poll.
func (s *scene) watchIdle() {
	s.watch()
	s.want(2*time.Second, "withdraw maintenance", "withdraw preemption")
}

func (s *scene) say(line string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.said = append(s.said, line)
}

func (s *scene) Notify(n trigger.Notice) {
	s.say(fmt.Sprintf("%s in %s forced=%t", n.Source, time.Until(n.Deadline), n.Forced))
}

func (s *scene) Withdraw(source trigger.Source) { s.say("withdraw " + string(source)) }

func (s *scene) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.Write(line)
}

// want lets time pass, and checks all that was said since the last call.
func (s *scene) want(after time.Duration, lines ...string) {
	s.t.Helper()
	time.Sleep(after)
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.Sort(s.said); !slices.Equal(s.said, lines) {
		s.t.Errorf("got %q, want %q", s.said, lines)
	}
	s.said = nil
}

func (s *scene) wantLogged(text string, times int) {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if got := strings.Count(s.log.String(), text); got != times {
		s.t.Errorf("logged %q %d times, want %d:\n%s", text, got, times, s.log.String())
	}
}

func TestPreemptionIsSeenAtOnceAndToldOnce(t *testing.T) {
	run(t, func(s *scene) {
		s.watchIdle()
		s.want(time.Hour + 3*time.Second)
		if polls := s.cloud.Requests("preempted"); polls > 365 {
			s.t.Errorf("%d reads in an hour are no long poll", polls)
		}
		s.Preempt()
		s.want(0, "preemption in 30s forced=true")
		s.want(time.Minute)
	})
}

func TestOnlyTerminatingMaintenanceDrains(t *testing.T) {
	run(t, func(s *scene) {
		s.watchIdle()
		s.Maintain(gcpfake.Migrate, time.Minute)
		s.want(2*time.Minute + 5*time.Second)
		s.Maintain(gcpfake.Terminate, time.Minute)
		s.want(0, "maintenance in 1m0s forced=true")
		s.Set("maintenance-event", "NONE")
		s.want(time.Second, "withdraw maintenance")
		s.wantLogged("level=", 0)
	})
}

func TestFirstLookFindsAPendingNoticeWithItsSettings(t *testing.T) {
	run(t, func(s *scene) {
		s.settings.Preemption.Warning, s.settings.Maintenance.Enabled = 2*time.Minute, false
		s.Preempt()
		if sources := s.watch(); !slices.Equal(sources, []trigger.Source{trigger.Preemption}) {
			s.t.Errorf("the sources are %v", sources)
		}
		s.want(0, "preemption in 2m0s forced=true")
	})
}

func TestAFailedLookIsNoAnswer(t *testing.T) {
	for name, fault := range map[string]http.HandlerFunc{
		"time-out": gcpfake.Hang,
		"503":      func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "FALSE", http.StatusServiceUnavailable) },
		"404":      http.NotFound,
		"too long": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "FALSE"+strings.Repeat(" ", 1<<20)) },
		"not Google": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Del("Metadata-Flavor")
			fmt.Fprint(w, "FALSE")
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s *scene) {
				mend := s.cloud.Break("preempted", fault)
				s.watch()
				s.want(time.Minute, "withdraw maintenance")
				s.wantLogged("cannot see notices", 1)
				mend()
				s.Preempt()
				s.want(5*time.Second, "preemption in 30s forced=true")
				s.wantLogged("can see notices", 1)

				s.cloud.Break("preempted", fault)
				s.want(time.Minute)
				s.wantLogged("cannot see notices", 2)
			})
		})
	}
}

func TestAMalformedValueIsLoggedOnceAndChangesNothing(t *testing.T) {
	run(t, func(s *scene) {
		s.Set("preempted", "")
		s.Set("maintenance-event", gcpfake.Terminate+"\n")
		s.watch()
		s.want(time.Minute, "maintenance in 1m0s forced=true")
		s.Set("maintenance-event", "<html>")
		s.want(time.Minute)
		s.wantLogged("ignoring a malformed notice", 2)
		s.Set("maintenance-event", gcpfake.Terminate)
		s.Set("preempted", "FALSE")
		s.want(time.Minute, "withdraw preemption")
	})
}

func TestAServerThatDoesNotWaitIsPolledEachSecond(t *testing.T) {
	run(t, func(s *scene) {
		s.cloud.Break("preempted", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "FALSE") })
		s.watchIdle()
		if polls := s.cloud.Requests("preempted"); polls != 3 {
			s.t.Errorf("%d reads in 2 s", polls)
		}
	})
}
