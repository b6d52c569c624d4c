package conntrack

import (
	"context"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Offsets in struct inet_diag_req_v2 and struct inet_diag_msg.
const (
	diagRequestSize   = 56
	diagRequestCookie = 48
	diagAnswerState   = 1
	diagAnswerCookie  = 44
)

// Sockets are the TCP sockets of one network namespace. It is for one goroutine.
type Sockets struct{ diag *socket }

// OpenSockets opens those of the calling thread's namespace.
func OpenSockets() (*Sockets, error) {
	s, err := dial(unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, err
	}
	return &Sockets{s}, nil
}

// Close releases the netlink socket.
func (s *Sockets) Close() { s.diag.Close() }

// Destroy aborts this namespace's connection from t.Src to t.Dst, which resets its peer.
// It reports false if there is none, or if the kernel was built without that ability.
func (s *Sockets) Destroy(ctx context.Context, t Tuple) bool {
	// Where the connection is gone the kernel finds the listener instead, and would destroy that.
	// So look first, and then name the socket by its cookie.
	var found serverSocket
	err := s.diag.askSockets(ctx, diagQuery(t), unix.NLM_F_ACK, func(answer *serverSocket) { found = *answer })
	if err != nil || found.state != unix.BPF_TCP_ESTABLISHED && found.state != unix.BPF_TCP_CLOSE_WAIT {
		return false
	}
	query, request := diagQuery(t), nl.NewNetlinkRequest(nl.SOCK_DESTROY, unix.NLM_F_ACK)
	copy(query[diagRequestCookie:], found.cookie[:])
	request.AddRawData(query)
	return s.diag.call(ctx, request, nil) == nil
}
