package conntrack

import (
	"context"
	"encoding/binary"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Offsets in struct inet_diag_req_v2 and struct inet_diag_msg.
const (
	diagRequestSize   = 56
	diagRequestCookie = 48
	diagAnswerState   = 1
	diagAnswerCookie  = 44
	diagCookieSize    = 8
)

// destroySocket aborts this namespace's connection from t.src to t.dst, which resets its peer.
// It reports false if there is none, or if the kernel was built without that ability.
func (s *socket) destroySocket(ctx context.Context, t tuple) bool {
	query := make([]byte, diagRequestSize)
	query[0], query[1] = unix.AF_INET, byte(TCP)
	if t.src.Addr().Is6() {
		query[0] = unix.AF_INET6
	}
	binary.BigEndian.PutUint16(query[8:], t.src.Port())
	binary.BigEndian.PutUint16(query[10:], t.dst.Port())
	copy(query[12:], t.src.Addr().AsSlice())
	copy(query[28:], t.dst.Addr().AsSlice())
	binary.NativeEndian.PutUint64(query[diagRequestCookie:], ^uint64(0)) // any socket

	ask := func(message int, visit func([]byte) error) error {
		request := nl.NewNetlinkRequest(message, unix.NLM_F_ACK)
		request.AddRawData(query)
		return s.call(ctx, request, visit)
	}
	// Where the connection is gone the kernel finds the listener instead, and would destroy that.
	// So look first, and then name the socket by its cookie.
	connected := false
	err := ask(nl.SOCK_DIAG_BY_FAMILY, func(answer []byte) error {
		if len(answer) < diagAnswerCookie+diagCookieSize {
			return errMalformed
		}
		state := answer[diagAnswerState]
		connected = state == unix.BPF_TCP_ESTABLISHED || state == unix.BPF_TCP_CLOSE_WAIT
		copy(query[diagRequestCookie:], answer[diagAnswerCookie:])
		return nil
	})
	return err == nil && connected && ask(nl.SOCK_DESTROY, nil) == nil
}
