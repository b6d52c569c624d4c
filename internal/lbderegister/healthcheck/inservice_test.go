package healthcheck

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/test/testnet"
)

func wantStatus(n *testnet.Network, request string, want int) {
	n.T.Helper()
	// Often enough to reach every process that shares the port.
	for range 12 {
		conn, err := n.Dial(n.ClientNS, "tcp", netip.AddrPortFrom(n.Node, DefaultPort), testnet.Patience)
		must(n.T, err)
		_, err = fmt.Fprintf(conn, "%s HTTP/1.0\r\n\r\n", request)
		must(n.T, errors.Join(err, conn.SetDeadline(time.Now().Add(testnet.Patience))))
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		must(n.T, err)
		if response.Body.Close(); response.StatusCode != want {
			n.T.Fatalf("%s: got %s, want %d", request, response.Status, want)
		}
	}
}

func serve(t *testing.T, m Marker, first bool) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	wait, err := Serve(ctx, m, DefaultPort, first)
	stop = func() { cancel(); wait() }
	t.Cleanup(stop)
	must(t, err)
	return stop
}

func TestInServiceFollowsTheMarkerWhicheverProcessStops(t *testing.T) {
	testnet.BothFamilies(t, func(t *testing.T, n *testnet.Network) {
		m := Marker{t.TempDir(), t.TempDir()}
		stopAgent, stopKeeper := serve(t, m, false), serve(t, m, true)
		for _, method := range []string{"GET", "HEAD", "OPTIONS"} {
			wantStatus(n, method+" /in-service", http.StatusOK)
		}
		wantStatus(n, "GET /metrics", http.StatusNotFound)
		stopAgent()
		wantStatus(n, "GET /in-service", http.StatusOK)
		serve(t, m, false)
		stopKeeper()
		wantStatus(n, "GET /in-service", http.StatusOK)

		must(t, m.Set())
		wantStatus(n, "GET /in-service", http.StatusServiceUnavailable)
		must(t, os.RemoveAll(m[0])) // a reboot
		wantStatus(n, "GET /in-service", http.StatusServiceUnavailable)
		must(t, m.Clear())
		wantStatus(n, "GET /in-service", http.StatusOK)
	})
}

func TestTheKeeperHasAllIPv4Callers(t *testing.T) {
	n := testnet.New(t, testnet.IPv4)
	agents := Marker{t.TempDir()}
	must(t, agents.Set())
	serve(t, agents, false)
	serve(t, Marker{}, true)
	serve(t, agents, false)
	wantStatus(n, "GET /in-service", http.StatusOK)
}

func TestOneDirectoryIsEnoughForTheMarker(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "missing")
	if m := (Marker{t.TempDir(), missing}); m.Set() != nil || !m.IsSet() {
		t.Error("it was not set")
	}
	if m := (Marker{missing}); m.Set() == nil || m.IsSet() || m.Clear() != nil {
		t.Error("with no directory, want an error from Set alone, and the node in service")
	}
}

func TestAPortThatIsTakenNamesTheFix(t *testing.T) {
	testnet.New(t, testnet.IPv4)
	other, err := net.Listen("tcp", fmt.Sprint(":", DefaultPort))
	must(t, err)
	defer other.Close()
	wait, err := Serve(t.Context(), Marker{}, DefaultPort, true)
	if wait(); err == nil || !strings.Contains(err.Error(), "inServicePort") {
		t.Errorf("got %v", err)
	}
}
