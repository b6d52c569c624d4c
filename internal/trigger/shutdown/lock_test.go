package shutdown

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/inhibit"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

func TestNotReadyWithoutTheLock(t *testing.T) {
	for wantsLock, want := range map[bool]int{true: http.StatusServiceUnavailable, false: http.StatusOK} {
		lock := NewLock(inhibit.Options{RunDir: t.TempDir(), DropInDir: t.TempDir()}, config.Config{Triggers: config.Triggers{Shutdown: wantsLock}})
		reply := httptest.NewRecorder()
		if lock.ServeReady(reply, nil); reply.Code != want {
			t.Errorf("with the shutdown trigger %t: got %d, want %d", wantsLock, reply.Code, want)
		}
	}
}

// slowInbox releases each notice after a minute.
type slowInbox struct{ trigger.Inbox }

func (slowInbox) Notify(n trigger.Notice) { time.AfterFunc(time.Minute, n.Release) }

func TestSIGTERMWaitsOnlyForAShutdownThatIsBeingHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, lock := time.Now(), &Lock{options: inhibit.Options{Log: slog.New(slog.DiscardHandler)}}
		lock.AwaitRelease(t.Context())
		released := false
		holdingInbox{slowInbox{}, lock}.Notify(trigger.Notice{Release: func() { released = true }})
		if lock.AwaitRelease(t.Context()); !released || time.Since(began) != time.Minute {
			t.Errorf("stopped after %s; released: %t", time.Since(began), released)
		}
	})
}
