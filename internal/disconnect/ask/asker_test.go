package ask

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/florianl/go-nfqueue/v2"
	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/nodeagent/nodeagent/test/testnet"
)

func TestBusyClientsLeaveAndLoseNothing(t *testing.T) {
	ways := map[string]func(*testnet.Network) *rig{
		"masqueraded":  func(n *testnet.Network) *rig { return newRig(n, testnet.ClusterPort) },
		"translated":   func(n *testnet.Network) *rig { return newRig(n, testnet.LocalPort) },
		"host network": func(n *testnet.Network) *rig { return newRig(n, testnet.HostPort) },
		"from the node to a pod": func(n *testnet.Network) *rig {
			r := newRig(n, testnet.PodPort)
			r.from, r.entrance = n.NodeNS, netip.AddrPortFrom(n.Pod, testnet.PodPort)
			return r
		},
		"within the node": func(n *testnet.Network) *rig {
			r := newRig(n, testnet.HostPort)
			r.from = n.NodeNS
			return r
		},
	}
	bothProtocols(t, func(t *testing.T, http2 bool) {
		for name, way := range ways {
			t.Run(name, func(t *testing.T) {
				testnet.BothFamilies(t, func(_ *testing.T, n *testnet.Network) {
					r := way(n)
					server := r.serve(http2, slowly(digest))
					r.wantAllToLeave(r.start(http2, 10, 2000), func() { server.Close() })
				})
			})
		}
	})
}

func TestClientsThatAreNotAskedLoseRequests(t *testing.T) {
	bothProtocols(t, func(t *testing.T, http2 bool) {
		r := newRig(testnet.New(t, testnet.IPv4), testnet.ClusterPort)
		server := r.serve(http2, slowly(digest))
		l := r.start(http2, 10, 2000)
		r.left.Store(true)
		server.Close()
		l.awaitMore()
		if len(l.stop()) == 0 {
			t.Error("no request failed, so the other tests prove nothing")
		}
	})
}

// disturb has a namespace lose one in twenty of the packets that it gets, and hold as many back.
func disturb(n *testnet.Network, ns netns.NsHandle) {
	n.In(ns, func() {
		queue, err := nfqueue.Open(&nfqueue.Config{NfQueue: 1, Copymode: nfqueue.NfQnlCopyMeta})
		must(n.T, err)
		n.T.Cleanup(func() { queue.Close() })
		must(n.T, queue.RegisterWithErrorFunc(n.T.Context(), func(a nfqueue.Attribute) int {
			switch rand.N(20) {
			case 0:
				_ = queue.SetVerdict(*a.PacketID, nfqueue.NfDrop)
			case 1:
				time.AfterFunc(rand.N(5*time.Millisecond), func() { _ = queue.SetVerdict(*a.PacketID, nfqueue.NfAccept) })
			default:
				_ = queue.SetVerdict(*a.PacketID, nfqueue.NfAccept)
			}
			return 0
		}, func(error) int { return 0 }))
		toQueue := &expr.Target{Name: "NFQUEUE", Rev: 3, Info: &xt.Unknown{1, 0, 1, 0, 1, 0, 0, 0}}
		notLoopback := []expr.Any{&expr.Meta{Key: expr.MetaKeyIIF, Register: 1}, &expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: []byte{1, 0, 0, 0}}}
		n.Rules(nftables.ChainTypeFilter, nftables.ChainHookInput, append(notLoopback, toQueue))
		if ns == n.PodNS { // so that the node too sees the server's packets out of order
			n.Rules(nftables.ChainTypeFilter, nftables.ChainHookOutput, []expr.Any{toQueue})
		}
	})
}

func TestBodiesArriveWholeOnABadPath(t *testing.T) {
	bothProtocols(t, func(t *testing.T, http2 bool) {
		testnet.BothFamilies(t, func(t *testing.T, n *testnet.Network) {
			mtu := 576
			if n.Node.Is6() {
				mtu = 1280
			}
			link, err := netlink.LinkByName("client")
			must(t, err)
			// Neither end's own link tells it this.
			toClient := &net.IPNet{IP: n.Client.AsSlice(), Mask: net.CIDRMask(n.Client.BitLen(), n.Client.BitLen())}
			must(t, netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Dst: toClient, MTU: mtu, MTULock: true}))
			r := newRig(n, testnet.ClusterPort)
			server := r.serve(http2, slowly(digest))
			l := r.start(http2, 10, 6000)
			disturb(n, n.ClientNS)
			disturb(n, n.PodNS)
			r.wantAllToLeave(l, func() { server.Close() })
		})
	})
}

// The node's links have all offloads on, so these bodies come in packets of up to 64 KiB.
func TestLargeBodiesArriveWhole(t *testing.T) {
	bothProtocols(t, func(t *testing.T, http2 bool) {
		r := newRig(testnet.New(t, testnet.IPv4), testnet.ClusterPort)
		server := r.serve(http2, slowly(digest))
		r.wantAllToLeave(r.start(http2, 2, 80_000), func() { server.Close() })
	})
}

func hasTable(t *testing.T) bool {
	tables, err := new(nftables.Conn).ListTables()
	must(t, err)
	return slices.ContainsFunc(tables, func(table *nftables.Table) bool { return table.Name == tableName })
}

func TestAStreamOutlivesTheGoAwayAndTheAgent(t *testing.T) {
	testnet.BothFamilies(t, func(t *testing.T, n *testnet.Network) {
		const mark = 0x80
		stopMarking := n.Rules(nftables.ChainTypeFilter, nftables.ChainHookPrerouting, testnet.ToPort(testnet.PodPort,
			&expr.Immediate{Register: 1, Data: []byte{mark, 0, 0, 0}}, &expr.Ct{Key: expr.CtKeyMARK, SourceRegister: true, Register: 1}))
		r, goOn := newRig(n, testnet.ClusterPort), make(chan struct{})
		r.serve(true, func(w http.ResponseWriter, request *http.Request) {
			if request.Method == http.MethodPost {
				slowly(digest)(w, request)
				return
			}
			w.(http.Flusher).Flush()
			select {
			case <-goOn:
				_, _ = w.Write(hostile)
			case <-request.Context().Done():
			}
		})
		client := r.client(true)
		stream, err := client.Get("http://server/")
		must(t, err)
		defer stream.Body.Close()
		l := newLoad(t)
		l.add(func() error { return post(client, 100) })
		l.awaitMore()
		stopMarking()

		r.left.Store(true)
		ctx, end := context.WithCancel(t.Context())
		defer end()
		request := r.asker.Open(ctx)
		arrived := r.offer(request).LastArrival
		r.offerUntil(request, "the GOAWAY to be acknowledged", func() bool { return request.Result().Asked == 1 && r.queued() == 0 })
		if seen := r.offer(request); seen.InUse != 1 || !seen.LastArrival.Equal(arrived) {
			t.Errorf("got %+v, want the stream in use and no new arrival", seen)
		}
		flows, err := netlink.ConntrackTableList(netlink.ConntrackTable, unix.AF_UNSPEC)
		must(t, err)
		if !slices.ContainsFunc(flows, func(f *netlink.ConntrackFlow) bool { return f.Mark == mark }) {
			t.Errorf("the connection has lost its mark: %v", flows)
		}

		end()
		await(t, "the rules to go", func() bool { return !hasTable(t) })
		disturb(n, n.ClientNS)
		close(goOn)
		if got, err := io.ReadAll(stream.Body); err != nil || !slices.Equal(got, hostile) {
			t.Errorf("the stream brought %d of %d bytes, or other ones: %v", len(got), len(hostile), err)
		}
		l.wantNoFailure()
	})
}

// startUnaskable returns once the packets of a connection that cannot be asked are being queued.
func startUnaskable(t *testing.T) (*rig, testnet.Connection) {
	r := newRig(testnet.New(t, testnet.IPv4), testnet.ClusterPort)
	c := r.Connect(r.entrance).Exchange()
	r.offerUntil(r.ask(), "the connection to be queued", func() bool { return r.queued() == 1 })
	return r, c
}

func TestPacketsPassAnAgentThatHangs(t *testing.T) {
	r, c := startUnaskable(t)
	r.asker.mu.Lock()
	defer r.asker.mu.Unlock()
	c.Exchange().Exchange()
}

func TestAnAgentThatDiesLeavesNoRule(t *testing.T) {
	r, c := startUnaskable(t)
	r.asker.mu.Lock()
	defer r.asker.mu.Unlock()
	must(t, r.asker.tap.rules.CloseLasting())
	await(t, "the rules to go", func() bool { return !hasTable(t) })
	c.Exchange()
}

func TestADownloadSoonRunsFree(t *testing.T) {
	r, c := startUnaskable(t)
	for range packetsPerLook {
		c.Send(c.Server, c.Client, 2000)
	}
	if r.queued() != 0 {
		t.Error("its packets are still queued")
	}
}

func TestAClientThatComesBackIsLeftAloneUntilARenewal(t *testing.T) {
	r := newRig(testnet.New(t, testnet.IPv4), testnet.ClusterPort)
	request := r.ask()
	r.Connect(r.entrance).Exchange()
	if r.offer(request); hasTable(t) {
		t.Error("a connection that is newer than the request is being looked at")
	}
	request.Renew()
	if r.offer(request); !hasTable(t) {
		t.Error("it is not being looked at after the renewal")
	}
}

func TestNoRoomIsMadeAfterPacketsMayHavePassed(t *testing.T) {
	r, _ := startUnaskable(t)
	r.asker.mu.Lock()
	defer r.asker.mu.Unlock()
	time.Sleep(lease)
	for _, c := range r.asker.tap.known {
		c.editor = &newSteps().streams(2).editor
		if r.asker.tap.makeRoom(c) || c.request.result.Cut > 0 {
			t.Error("the connection was shifted after its lease had run out")
		}
		if r.asker.tap.extend(c); c.editor.http2.betweenFrames() {
			t.Error("the proof has outlived the lease")
		}
	}
}

func TestPacketsPassAFullQueueAndAreCounted(t *testing.T) {
	r, c := startUnaskable(t)
	r.asker.mu.Lock()
	defer r.asker.mu.Unlock()
	tap := r.asker.tap
	must(t, tap.queue.Con.SetReadBuffer(1))
	for _, known := range tap.known {
		must(t, tap.rules.queue(&known.Flow))
	}
	_, err := fmt.Fprintf(c.Server, "%10000d", 0)
	must(t, err)
	await(t, "packets to pass the queue by", func() bool {
		for _, known := range tap.known {
			must(t, tap.rules.queue(&known.Flow))
		}
		must(t, c.Client.SetReadDeadline(time.Now().Add(renewal)))
		got, _ := c.Client.Read(make([]byte, 1))
		return got > 0
	})
	for _, known := range tap.known {
		known.renewedAt, known.editor = time.Now(), &newSteps().streams(2).editor
		if tap.makeRoom(known) || known.editor.http2.betweenFrames() {
			t.Error("the packets that passed were not noticed")
		}
	}
}

// An agent that stands still can edit a response whose retransmission has already passed it.
func TestAClientThatGoesOnIsAskedAgain(t *testing.T) {
	r := newRig(testnet.New(t, testnet.IPv4), testnet.ClusterPort)
	c := r.Connect(r.entrance).Exchange()
	request, told := r.ask(), 0
	r.offerUntil(request, "a second response to be edited", func() bool {
		testnet.Pass(t, c.Client, c.Server, fakeRequest)
		got := make([]byte, len(fakeResponse))
		_, err := io.WriteString(c.Server, fakeResponse)
		must(t, errors.Join(err, c.Client.SetReadDeadline(time.Now().Add(testnet.Patience))))
		_, err = io.ReadFull(c.Client, got)
		must(t, err)
		told += bytes.Count(got, []byte(closeLine))
		return told == 2
	})
	if asked := request.Result().Asked; asked != 1 {
		t.Errorf("the connection was counted %d times", asked)
	}
}
