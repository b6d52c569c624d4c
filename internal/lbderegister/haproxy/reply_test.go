package haproxy

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/lbderegister"
	process "github.com/nodeagent/nodeagent/test/haproxy"
)

const stateHeader = "1\n# be_id be_name srv_name srv_addr srv_op_state srv_admin_state srv_uweight srv_check_health srv_check_state srv_port\n"

// startImpostor gives every command the same reply, or none if that is empty.
func startImpostor(t *testing.T, reply string) (address string, commands func() []string) {
	listener := process.Listen(t, "")
	t.Cleanup(func() { listener.Close() })
	var mu sync.Mutex
	var heard []string
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			line, _ := bufio.NewReader(conn).ReadString('\n')
			mu.Lock()
			heard = append(heard, line)
			mu.Unlock()
			if _, _ = io.WriteString(conn, reply); reply == "" {
				<-t.Context().Done()
			}
			conn.Close()
		}
	}()
	return listener.Addr().String(), func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(heard)
	}
}

func TestBadRepliesAreErrors(t *testing.T) {
	for want, reply := range map[string]string{
		"larger than 8 MiB":         strings.Repeat("x", maxReply) + "\n\n",
		"is this a stats socket":    stateHeader + "1 web a 10.0.0.1 2 0 1 0 0 80\n",
		"is no list of servers":     "Unknown command.\n\n",
		"no usable srv_admin_state": stateHeader + "1 web a 10.0.0.1 2 x 1 0 0 80\n\n",
		"no reply in time":          "",
	} {
		address, _ := startImpostor(t, reply)
		ctx, cancel := context.WithCancel(t.Context())
		if reply == "" {
			time.AfterFunc(50*time.Millisecond, cancel)
		}
		if _, err := instance(address).servers(ctx, ""); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %.200v, want %q", err, want)
		}
		cancel()
	}
}

func TestABadNameNeverReachesACommand(t *testing.T) {
	address, commands := startImpostor(t, stateHeader+"1 web a;help 127.0.0.1 2 0 1 0 0 80\n1 b;help c 127.0.0.2 2 0 1 0 0 80\n\n")
	p := providerFor(address)
	err := p.Remove(t.Context(), lbderegister.GroupRef{ID: "web@" + address}, []lbderegister.Target{{ID: "a;help", Addr: podAddr, Port: 80}})
	_, findErr := p.search(t.Context(), instance(address), subject.NodeAddrs)
	for _, err := range []error{err, findErr} {
		if !strings.Contains(fmt.Sprint(err), "refusing the name") {
			t.Errorf("got %v", err)
		}
	}
	if heard := strings.Join(commands(), ""); strings.Contains(heard, "help") {
		t.Errorf("sent %q", heard)
	}
}

func TestColumnsAreFoundInAnyOrder(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		want := server{
			backend: "web", name: fmt.Sprint("s", seed), backendID: random.Uint64N(1000), port: uint16(random.Uint32()),
			addr: netip.AddrFrom16([16]byte{0xfd, 15: byte(seed)}),
			op:   random.Uint64N(4), admin: random.Uint64N(128), weight: random.Uint64N(257), checks: random.Uint64N(64), health: random.Uint64N(9),
		}
		current, last := random.IntN(2), random.IntN(100000)
		columns := append(strings.Fields(stateHeader)[2:], "pxname", "svname", "scur", "lastsess", "future")
		values := strings.Fields(fmt.Sprintln(want.backendID, want.backend, want.name, want.addr, want.op, want.admin, want.weight,
			want.health, want.checks, want.port, want.backend, want.name, current, last+1, "-"))
		random.Shuffle(len(columns), func(i, j int) {
			columns[i], columns[j], values[i], values[j] = columns[j], columns[i], values[j], values[i]
		})
		table := func(separator string) string {
			return "# " + strings.Join(columns, separator) + "\n" + strings.Join(values, separator)
		}
		if got, err := parseServers("1\n" + table(" ")); err != nil || !slices.Equal(got, []server{want}) {
			t.Fatalf("seed %d: got %+v, %v, want %+v", seed, got, err, want)
		}
		if got, err := parseIdleTimes(table(","), "web"); err != nil || len(got) != 1 || got[want.name] != time.Duration(last*(1-current))*time.Second {
			t.Fatalf("seed %d: got %v, %v", seed, got, err)
		}
	}
}

func FuzzReplies(f *testing.F) {
	f.Add(stateHeader + "1 web a 10.0.0.1 2 0 1 0 0 80")
	f.Add("# pxname,svname,scur,lastsess\nweb,a,0,-1\nweb,\"b\",1,4")
	f.Fuzz(func(t *testing.T, reply string) {
		if servers, err := parseServers(reply); err != nil && (servers != nil || len(err.Error()) > 2000) {
			t.Errorf("%d servers beside an error of %d bytes", len(servers), len(err.Error()))
		}
		idle, _ := parseIdleTimes(reply, "web")
		for name, since := range idle {
			if since < never {
				t.Errorf("%q has been idle for %s", name, since)
			}
		}
	})
}
