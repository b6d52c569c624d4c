package agent

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/agent/startup"
	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/host"
)

// busless are the options of an agent that cannot reach logind.
func busless(t *testing.T) Options {
	dir := t.TempDir()
	t.Setenv("DBUS_SYSTEM_BUS_ADDRESS", "unix:path="+filepath.Join(dir, "none"))
	return Options{
		Config: config.Default(), Log: slog.New(slog.DiscardHandler), ProbeFile: filepath.Join(dir, "started"),
		RunDir: filepath.Join(dir, "run/nodeagent"), StateDir: filepath.Join(dir, "lib/nodeagent"), DropInDir: filepath.Join(dir, "logind"),
	}
}

func awaitProbe(t *testing.T, path, want string) {
	t.Helper()
	for end := time.Now().Add(20 * time.Second); ; {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		got := fmt.Sprint(startup.AwaitStarted(ctx, path))
		cancel()
		if strings.Contains(got, want) {
			return
		}
		if time.Now().After(end) {
			t.Fatalf("the probe says %s, want %s", got, want)
		}
	}
}

func TestAStandbyHoldsUpAnUpdateOnlyIfALockWouldBeLost(t *testing.T) {
	options := busless(t)
	free, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	options.Config.Listen = free.Addr().String()
	_ = free.Close()
	old, process := host.NewInstanceLock(options.RunDir), newAgent(options).process
	if err := old.Take(); err != nil {
		t.Fatal(err)
	}
	old.Publish(host.Holder{Locked: true, Listen: "127.0.0.1:1"})
	var background sync.WaitGroup
	t.Cleanup(background.Wait)
	acts := make(chan bool, 1)
	background.Go(func() { acts <- process.AwaitTurn(t.Context(), t.Context(), &background) })

	awaitProbe(t, options.ProbeFile, "cannot reach the system bus")
	old.Publish(host.Holder{Listen: "127.0.0.1:1"})
	awaitProbe(t, options.ProbeFile, "<nil>")
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+options.Config.Listen+"/readyz", nil)
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatalf("nobody answers at the new address: %v", err)
	}
	_ = reply.Body.Close()
	if reply.StatusCode != http.StatusOK || len(acts) > 0 {
		t.Errorf("got %s; acts: %t", reply.Status, len(acts) > 0)
	}

	old.Leave()
	if !<-acts {
		t.Error("it did not take over")
	}
	process.Instance.Leave()
	if free, err = new(net.ListenConfig).Listen(t.Context(), "tcp", options.Config.Listen); err != nil {
		t.Fatalf("the address is not free for the real listener: %v", err)
	}
	_ = free.Close()
}

func TestUninstallRefusesAndDestroysNothing(t *testing.T) {
	for want, prepare := range map[string]func(*Options) (journal string){
		"its name does not show": func(o *Options) string { o.StateDir = filepath.Dir(o.StateDir); return `{"version": 1}` },
		"from a newer nodeagent": func(*Options) string { return `{"version": 99}` },
		"an agent still runs": func(o *Options) string {
			other := host.NewInstanceLock(o.RunDir)
			t.Cleanup(other.Leave)
			_ = other.Take() // the uninstall shows whether it worked
			return `{"version": 1}`
		},
	} {
		options := busless(t)
		text := prepare(&options)
		path := filepath.Join(options.StateDir, "journal.json")
		if os.MkdirAll(options.StateDir, 0o700) != nil || os.WriteFile(path, []byte(text), 0o600) != nil {
			t.Fatal("cannot write the journal")
		}
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		err := Uninstall(ctx, options)
		cancel()
		if kept, _ := os.ReadFile(path); !strings.Contains(fmt.Sprint(err), want) || string(kept) != text {
			t.Errorf("got %v and the journal %q, want %q", err, kept, want)
		}
		awaitProbe(t, options.ProbeFile, "uninstalling")
	}
}
