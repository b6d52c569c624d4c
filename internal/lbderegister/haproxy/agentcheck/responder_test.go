package agentcheck

import (
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeagent/nodeagent/test/haproxy"
)

var podAddr = netip.MustParseAddr("10.1.0.1")

// switchboard gives one verdict for one address, and none for any other.
type switchboard struct {
	addr           netip.Addr
	verdict, asked atomic.Int32
}

func (s *switchboard) set(verdict Verdict) { s.verdict.Store(int32(verdict)) }

func (s *switchboard) responder(dir string, words Words) *Responder {
	return New(Options{Words: words, StateDir: dir, Log: slog.New(slog.DiscardHandler), Judge: func(addr netip.Addr) Verdict {
		if addr != s.addr {
			return Unknown
		}
		s.asked.Add(1)
		return Verdict(s.verdict.Load())
	}})
}

func serve(t *testing.T, r *Responder, listener net.Listener) {
	var serving sync.WaitGroup
	serving.Go(func() { r.Serve(t.Context(), listener) })
	t.Cleanup(serving.Wait)
}

func TestRealHAProxy(t *testing.T) {
	type turn struct {
		operator string
		verdict  Verdict
		// want is the server's status and weight.
		want string
	}
	const maint, ready = "state maint", "state ready"
	byState := []turn{{maint, Staying, "MAINT 10"}, {ready, Leaving, "DRAIN 10"}, {"", Unknown, "DRAIN 10"}, {"", Staying, "no 10"}}
	for name, c := range map[string]struct {
		addr  netip.Addr
		send  string
		words Words
		turns []turn
	}{
		"a pod":              {podAddr, `agent-send "10.1.0.1\n"`, ByState, byState},
		"with no line's end": {podAddr, "agent-send 10.1.0.1", ByState, byState},
		"the node":           {netip.Addr{}, "", ByState, byState},
		"a slot that is pointed at a pod": {podAddr, "agent-addr 127.0.0.2 agent-send 10.9.9.9", ByState,
			[]turn{{"agent-addr 127.0.0.1; set server b/s agent-send 10.1.0.1", Leaving, "DRAIN 10"}}},
		"weights keep a maint": {podAddr, `agent-send "10.1.0.1\n"`, ByWeight,
			[]turn{{"", Leaving, "no 0"}, {maint, Leaving, "MAINT 0"}, {"", Staying, "MAINT 10"}, {ready, Staying, "no 10"}}},
		// This is why there is a choice of words.
		"states end a maint": {podAddr, `agent-send "10.1.0.1\n"`, ByState, []turn{{maint, Leaving, "DRAIN 10"}, {maint, Staying, "no 10"}}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			board, listener := &switchboard{addr: c.addr}, haproxy.Listen(t, "")
			serve(t, board.responder(t.TempDir(), c.words), listener)
			p := haproxy.StartConfig(t, fmt.Sprintf(`
defaults
  timeout connect 5s
  timeout client 5s
  timeout server 5s
  timeout check 5s
listen b
  bind fd@3
  server s 127.0.0.1:1 weight 10 agent-check agent-inter 100ms agent-port %d %s`, listener.Addr().(*net.TCPAddr).Port, c.send), haproxy.Listen(t, ""))
			for i, turn := range c.turns {
				if turn.operator != "" {
					p.Command("set server b/s " + turn.operator)
				}
				board.set(turn.verdict)
				// HAProxy asks again only once it has acted on the last answer.
				for enough, end := board.asked.Load()+2, time.Now().Add(20*time.Second); board.asked.Load() < enough; time.Sleep(10 * time.Millisecond) {
					if time.Now().After(end) {
						t.Fatal("HAProxy does not ask")
					}
				}
				stats := p.Stats("b")["s"]
				if got := strings.Fields(stats["status"])[0] + " " + stats["uweight"]; got != turn.want {
					t.Fatalf("after turn %d the server is %q, want %q", i, got, turn.want)
				}
			}
		})
	}
}

func TestOnlyWhatWasDrainedIsBroughtBack(t *testing.T) {
	for _, addr := range []netip.Addr{podAddr, {}} {
		synctest.Test(t, func(t *testing.T) {
			board, dir := &switchboard{addr: addr}, t.TempDir()
			var r *Responder
			want := func(verdict Verdict, answer string) {
				t.Helper()
				board.set(verdict)
				if got := r.answer(addr); got != answer {
					t.Fatalf("got %q, want %q", got, answer)
				}
			}
			r = board.responder(dir, ByState)
			want(Staying, "")
			want(Leaving, "drain")
			want(Staying, "ready")
			want(Leaving, "drain")
			time.Sleep(time.Hour)
			want(Staying, "ready")

			r = board.responder(dir, ByState)
			want(Unknown, "")
			time.Sleep(time.Hour)
			want(Staying, "ready")
			time.Sleep(returnFor - time.Second)
			want(Staying, "ready")
			time.Sleep(time.Second)
			want(Staying, "")
			r = board.responder(dir, ByState)
			want(Staying, "")
		})
	}
}

func TestTheLedgerIsBoundedAndKeepsTheNode(t *testing.T) {
	dir, log := t.TempDir(), slog.New(slog.DiscardHandler)
	if err := os.WriteFile(filepath.Join(dir, "agent-check.json"), []byte(`["", "10.`), 0o600); err != nil {
		t.Fatal(err)
	}
	l := loadDrained(dir, log)
	l.add(netip.Addr{})
	first := netip.MustParseAddr("fd00:1111:2222:3333:4444:5555:6666:7777")
	addr := first
	for ; len(l.addrs) < maxEntries; addr = addr.Next() {
		l.addrs = append(l.addrs, addr)
	}
	l.add(addr)
	if l = loadDrained(dir, log); len(l.addrs) != maxEntries || !l.mustReturn(netip.Addr{}) || !l.mustReturn(addr) || l.mustReturn(first) {
		t.Errorf("want only the oldest pod forgotten, got %d addresses", len(l.addrs))
	}
}

// pipes is a listener that a fake clock can wait on.
type pipes struct {
	net.Listener
	conns chan net.Conn
}

func (p pipes) Close() error { close(p.conns); return nil }

func (p pipes) Accept() (net.Conn, error) {
	if conn, open := <-p.conns; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p pipes) dial(question string) net.Conn {
	client, server := net.Pipe()
	p.conns <- server
	if question != "" {
		go func() { _, _ = io.WriteString(client, question) }()
	}
	return client
}

func TestInputTimeAndConnectionsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		board, listener := &switchboard{}, pipes{conns: make(chan net.Conn)}
		board.set(Leaving)
		serve(t, board.responder(t.TempDir(), ByState), listener)
		wantAtOnce := func(question, want string) {
			t.Helper()
			began := time.Now()
			if got, _ := io.ReadAll(listener.dial(question)); !strings.HasPrefix(string(got), want) || (len(got) == 0) != (want == "") || time.Since(began) > 0 {
				t.Errorf("%.20q got %q after %s, want %q", question, got, time.Since(began), want)
			}
			synctest.Wait()
		}
		wantAtOnce(strings.Repeat(" ", 1<<20), "# want")
		wantAtOnce("GET / HTTP/1.1\r\n", "# want")
		for range maxConnections {
			listener.dial("") // neither writes nor reads
		}
		wantAtOnce("\n", "")
		time.Sleep(questionWait + writeTimeout)
		synctest.Wait()
		wantAtOnce("\n", "drain\n")
	})
}

func TestAnyAddressIsReadBack(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	for i := range 600 {
		raw := make([]byte, []int{4, 16}[i%2])
		_, _ = random.Read(raw)
		want, _ := netip.AddrFromSlice(raw)
		question := want.StringExpanded() + []string{"", "\n", " \r\nmore"}[i%3]
		if got, ok := readQuestion(strings.NewReader(question)); !ok || got != want {
			t.Fatalf("%q gave %v", question, got)
		}
	}
}

func FuzzQuestion(f *testing.F) {
	f.Add("10.1.0.1\n")
	f.Add("fe80::1%eth0")
	f.Fuzz(func(t *testing.T, question string) {
		reader := strings.NewReader(question)
		addr, ok := readQuestion(reader)
		line, _, _ := strings.Cut(question, "\n")
		if len(question)-reader.Len() > maxQuestion || ok && !addr.IsValid() && strings.TrimSpace(line) != "" {
			t.Errorf("read too much, or took %q for the node", question)
		}
	})
}
