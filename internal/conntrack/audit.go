package conntrack

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const (
	// auditsPerReading bounds the cost, as the kernel walks the sockets of all namespaces for each.
	auditsPerReading = 4
	// mostAudited is how many of a pod's sockets are looked for in the table.
	mostAudited = 256
	// A socket waits for timeWait after its end. Its entry outlasts justEnded even after a reset.
	timeWait, justEnded = time.Minute, 5 * time.Second
	// tunnelPort is where Istio's ambient proxy listens. It dials the pod from within, in the client's name.
	tunnelPort = 15008
)

// audit compares a pod's own sockets with the table. The sockets are read first, and an entry is
// made before its socket, so a connection that opens meanwhile is not missed. One that ends can lose
// its entry to the next from the same port, so it takes a second look, or a table with nothing for the pod.
type audit struct {
	at time.Time
	// missing has the incoming connections that the table has yet to show, by their client.
	missing map[netip.AddrPort]serverSocket
	// suspects are the open ones that it lacked the last time. tracked means that it has more than the node's own probes.
	suspects map[netip.AddrPort]bool
	tracked  bool
	// hidden stays true once the table has lacked one. inUse and ongoing count such connections.
	hidden         bool
	inUse, ongoing int
}

// beginAudits reads the sockets of the pods that are new, and of those that have waited longest.
func (m *Meter) beginAudits(ctx context.Context, watches []Watch) {
	audits := map[netip.Addr]*audit{}
	var due []netip.Addr
	for i := range watches {
		addr := watches[i].Addr.Unmap()
		if watches[i].Side == Back && addr.IsValid() && !m.matcher.own[addr] && audits[addr] == nil {
			audits[addr], due = cmp.Or(m.audits[addr], new(audit)), append(due, addr)
		}
	}
	m.audits = audits
	slices.SortFunc(due, func(a, b netip.Addr) int { return audits[a].at.Compare(audits[b].at) })
	for i, addr := range due {
		a := audits[addr]
		if a.missing = nil; i >= auditsPerReading && !a.at.IsZero() {
			continue
		}
		a.missing = map[netip.AddrPort]serverSocket{}
		a.at, a.inUse, a.ongoing, a.tracked = time.Now(), 0, 0, false
		if s := m.namespaces.socketFor(addr); s != nil {
			maps.Copy(a.missing, s.incoming(ctx, addr, m.judge.idleAfter))
		}
	}
}

// incoming returns some of the connections that clients outside the namespace have lately used.
func (s *socket) incoming(ctx context.Context, addr netip.Addr, lately time.Duration) map[netip.AddrPort]serverSocket {
	listening := map[uint16]bool{}
	err := s.eachSocket(ctx, 1<<unix.BPF_TCP_LISTEN, func(found *serverSocket) { listening[found.local.Port()] = true })
	if err != nil || len(listening) == 0 {
		return nil
	}
	incoming := map[netip.AddrPort]serverSocket{}
	err = s.eachSocket(ctx, 1<<unix.BPF_TCP_ESTABLISHED|1<<unix.BPF_TCP_TIME_WAIT, func(found *serverSocket) {
		peer, port := found.peer.Addr(), found.local.Port()
		switch {
		case len(incoming) == mostAudited, found.local.Addr() != addr, !listening[port]:
		case peer == addr, !peer.IsGlobalUnicast(), listening[tunnelPort] && port != tunnelPort:
		case found.hasInfo && found.silence() < lately, found.state == unix.BPF_TCP_TIME_WAIT && found.timer > timeWait-justEnded:
			incoming[found.peer] = *found
		}
	})
	if err != nil {
		return nil
	}
	return incoming
}

// crossOff goes by the client alone, as a sidecar has the connection at another port than the table.
func crossOff(audits map[netip.Addr]*audit, f *Flow, own map[netip.Addr]bool) {
	if a := audits[f.Reply.Src.Addr()]; a != nil {
		delete(a.missing, f.Reply.Dst)
		a.tracked = a.tracked || f.redirected() || !own[f.Orig.Src.Addr()]
	}
}

// finishAudits asks for each missing connection by itself, as a dump can skip an entry.
func (m *Meter) finishAudits(ctx context.Context) {
	var table *socket
	for addr, a := range m.audits {
		if a.missing == nil {
			continue
		}
		suspects := map[netip.AddrPort]bool{}
		for _, s := range a.missing {
			if table == nil {
				var err error
				if table, err = dial(unix.NETLINK_NETFILTER); err != nil {
					return // the next reading tries again
				}
				defer table.Close()
			}
			if m.namespaces.onlyInside(ctx, addr, &s) || !table.lacks(ctx, Tuple{s.local, s.peer}) {
				continue
			}
			suspects[s.peer] = s.hasInfo
			if a.tracked && (!s.hasInfo || !a.suspects[s.peer]) {
				continue
			}
			a.hidden = true
			if s.hasInfo && s.segmentsIn+s.segmentsOut > 0 {
				a.inUse++
				if s.sinceReceived >= ongoingAfter && (s.sinceReceived < s.sinceSent || s.unsent > 0 || s.sinceReceived-s.sinceSent >= ongoingAfter) {
					a.ongoing++
				}
			}
		}
		a.missing, a.suspects = nil, suspects
	}
}

// onlyInside reports a connection that a transparent proxy in the pod has made in the client's name.
func (n *namespaces) onlyInside(ctx context.Context, addr netip.Addr, s *serverSocket) bool {
	inside := n.socketFor(addr)
	return inside != nil && inside.findSocket(ctx, Tuple{s.peer, s.local}) != nil
}

// lacks reports whether the table certainly has no TCP flow with this tuple in either direction.
func (s *socket) lacks(ctx context.Context, t Tuple) bool {
	f := Flow{Orig: t, Protocol: TCP}
	return errors.Is(s.call(ctx, f.request(nl.IPCTNL_MSG_CT_GET), nil), unix.ENOENT)
}
