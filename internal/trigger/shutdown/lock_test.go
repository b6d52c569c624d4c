package shutdown

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/inhibit"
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
