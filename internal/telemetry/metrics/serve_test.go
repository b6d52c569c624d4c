package metrics

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"
)

type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func (l logLines) want(t *testing.T, text string) {
	t.Helper()
	select {
	case line := <-l:
		if !strings.Contains(line, text) {
			t.Fatalf("logged %q, want %q", line, text)
		}
	case <-time.After(20 * time.Second):
		t.Fatalf("did not log %q", text)
	}
}

func TestTheListenerWaitsForItsPortAndOnlyReads(t *testing.T) {
	oldAgent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	address, log := oldAgent.Addr().String(), make(logLines, 10)
	go Serve(t.Context(), address, func(http.ResponseWriter, *http.Request) {}, slog.New(slog.NewTextHandler(log, nil)))
	log.want(t, "address already in use")
	_ = oldAgent.Close()
	log.want(t, "serving metrics")

	for _, c := range []struct {
		method, path string
		want         int
	}{{"GET", "/metrics", 200}, {"POST", "/metrics", 405}, {"GET", "/readyz", 404}, {"GET", "/metrics?" + strings.Repeat("x", 20<<10), 431}} {
		request, _ := http.NewRequest(c.method, "http://"+address+c.path, nil)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		if _ = response.Body.Close(); response.StatusCode != c.want {
			t.Errorf("%s %.20s: got %d, want %d", c.method, c.path, response.StatusCode, c.want)
		}
	}
}

func TestConnectionsPastTheLimitAreClosed(t *testing.T) {
	limit := limitConnections()
	admits := func() bool {
		conn, _ := net.Pipe()
		limit(conn, http.StateNew)
		if errors.Is(conn.SetDeadline(time.Time{}), io.ErrClosedPipe) {
			limit(conn, http.StateClosed) // as the server would
			return false
		}
		return true
	}
	for i := range maxConnections + 2 {
		if got := admits(); got != (i < maxConnections) {
			t.Errorf("connection %d admitted: %t", i, got)
		}
	}
	if limit(nil, http.StateClosed); !admits() {
		t.Error("a closed connection made no room")
	}
}
