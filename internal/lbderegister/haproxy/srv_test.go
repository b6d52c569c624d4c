package haproxy

import (
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/nodeagent/nodeagent/internal/lbderegister"
	process "github.com/nodeagent/nodeagent/test/haproxy"
)

// endpoint is a pod that counts its requests.
type endpoint struct {
	netip.AddrPort
	requests atomic.Int32
}

func startEndpoint(t *testing.T, ip string) *endpoint {
	listener, err := net.Listen("tcp", ip+":0")
	if err != nil {
		t.Fatal(err)
	}
	e := &endpoint{AddrPort: netip.MustParseAddrPort(listener.Addr().String())}
	count := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { e.requests.Add(1) })
	app := &httptest.Server{Listener: listener, Config: &http.Server{Handler: count}}
	app.Start()
	t.Cleanup(app.Close)
	return e
}

// serveSRV answers as cluster DNS does for a headless Service, and returns its address.
func serveSRV(t *testing.T, endpoints *atomic.Pointer[[]*endpoint]) string {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	go func() {
		for buffer := make([]byte, 1500); ; {
			n, from, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			var query dnsmessage.Message
			if query.Unpack(buffer[:n]) != nil || len(query.Questions) != 1 {
				continue
			}
			asked := query.Questions[0]
			reply := dnsmessage.Message{Header: dnsmessage.Header{ID: query.ID, Response: true}, Questions: query.Questions}
			for _, e := range *endpoints.Load() {
				name := dnsmessage.MustNewName("pod" + strconv.Itoa(int(e.Addr().As4()[3])) + ".web.test.")
				address := dnsmessage.Resource{Header: dnsmessage.ResourceHeader{Name: name, Class: asked.Class}, Body: &dnsmessage.AResource{A: e.Addr().As4()}}
				if asked.Type == dnsmessage.TypeSRV {
					reply.Additionals = append(reply.Additionals, address)
					reply.Answers = append(reply.Answers, dnsmessage.Resource{
						Header: dnsmessage.ResourceHeader{Name: asked.Name, Class: asked.Class},
						Body:   &dnsmessage.SRVResource{Weight: 50, Port: e.Port(), Target: name},
					})
				} else if asked.Type == dnsmessage.TypeA && asked.Name == name {
					reply.Answers = append(reply.Answers, address)
				}
			}
			if packet, err := reply.Pack(); err == nil {
				_, _ = conn.WriteTo(packet, from) // HAProxy asks again
			}
		}
	}()
	return conn.LocalAddr().String()
}

func TestServersFromSRVRecords(t *testing.T) {
	t.Parallel()
	pod, peer, successor := startEndpoint(t, podAddr.String()), startEndpoint(t, "127.0.0.3"), startEndpoint(t, "127.0.0.4")
	var endpoints atomic.Pointer[[]*endpoint]
	endpoints.Store(&[]*endpoint{pod, peer})
	front, admin := process.Listen(t, ""), process.Listen(t, "")
	p := &proxy{t: t, front: front.Addr().String(), provider: providerFor(admin.Addr().String())}
	p.Process = process.StartConfig(t, strings.ReplaceAll(`
  stats socket fd@4 level admin
defaults
  mode http
  timeout connect 5s
  timeout client 20s
  timeout server 20s
resolvers cluster
  nameserver only DNS
  timeout resolve 100ms
  hold obsolete 100ms
listen web
  bind fd@3
  balance roundrobin
  server-template slot 2 _http._tcp.web.test resolvers cluster resolve-prefer ipv4 init-addr none check inter 200ms
`, "DNS", serveSRV(t, &endpoints)), front, admin)
	ctx, ref := t.Context(), p.ref("web")
	gets := func(e *endpoint) bool {
		before := e.requests.Load()
		for range 20 {
			p.get("/", "")
		}
		return e.requests.Load() > before
	}
	p.eventually("both pods to get requests", func() bool { return gets(pod) && gets(peer) })

	members, err := p.provider.Members(ctx, ref)
	p.must(err)
	slot := members[slices.IndexFunc(members, func(m lbderegister.Member) bool { return m.Addr == podAddr })]
	if slot.State != lbderegister.Healthy {
		t.Errorf("a server that gets requests is %+v", slot)
	}
	targets := []lbderegister.Target{slot.Target}
	p.must(p.provider.Remove(ctx, ref, targets))
	if m := p.member("web", slot.ID); gets(pod) || !gets(peer) || m.State != lbderegister.Leaving || m.Foreign {
		t.Fatalf("want requests for the peer alone, after a removal that left %+v", m)
	}
	p.must(p.provider.Restore(ctx, ref, targets))
	if !gets(pod) {
		t.Fatal("the restored server gets no request")
	}

	// The pod leaves the Service, and the next one takes its slot.
	p.must(p.provider.Remove(ctx, ref, targets))
	endpoints.Store(&[]*endpoint{peer})
	p.eventually("the slot to be emptied", func() bool { return !p.member("web", slot.ID).Addr.IsValid() })
	if kept, err := p.provider.Vacate(ctx, ref, targets); err != nil || len(kept) > 0 {
		t.Fatalf("kept %v: %v", kept, err)
	}
	endpoints.Store(&[]*endpoint{peer, successor})
	p.eventually("the next pod to get requests", func() bool { return gets(successor) })
}

// HAProxy's own masks are 0x23 for maint and 0x18 for drain.
func TestOnlyMaintAndDrainBitsTakeAServerOut(t *testing.T) {
	for admin := range uint64(0x100) {
		if leaving := (server{op: 2, weight: 1, admin: admin}).state() == lbderegister.Leaving; leaving != (admin&(0x23|0x18) != 0) {
			t.Errorf("with the bits %#x, leaving is %t", admin, leaving)
		}
	}
}
