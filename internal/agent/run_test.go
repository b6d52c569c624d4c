package agent

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/kube"
)

// observing is an agent that changes nothing on this machine, in a cluster that has no objects.
func observing(t *testing.T) Options {
	server := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(server.Close)
	client, err := kube.New(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	options := busless(t)
	options.Client, options.Node, options.Namespace = client, "n1", "kube-system"
	options.Config.ObserveOnly, options.Config.Listen = true, "127.0.0.1:0"
	return options
}

func TestTakenPortDoesNotStopTheAgent(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	options := observing(t)
	options.Config.HAProxy.AgentCheck.Address = taken.Addr().String()
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- Run(ctx, options) }()
	awaitProbe(t, options.ProbeFile, "<nil>")
	stop()
	if err := <-ended; err != nil {
		t.Error(err)
	}
}

func TestUninstallKeepsAJournalThatWasSetAside(t *testing.T) {
	options := observing(t)
	if err := os.MkdirAll(options.StateDir, 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(options.StateDir, "journal.json"), []byte(`{"version": 99}`), 0o600); err != nil {
		t.Fatal(err)
	}
	journal.Open(options.StateDir, options.Log)
	err := Uninstall(t.Context(), options)
	if kept := journal.SetAside(options.StateDir); len(kept) != 1 || err == nil || !strings.Contains(err.Error(), kept[0]) {
		t.Errorf("got %v, and %v is kept", err, kept)
	}
}
