package conntrack

import (
	"context"
	"encoding/binary"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// More of struct inet_diag_msg, and the offsets in struct tcp_info.
const (
	diagAnswerSize = 72
	diagInfo       = 2 // INET_DIAG_INFO

	infoLastDataSent, infoLastDataReceived, infoLastAckReceived = 44, 52, 56
	infoRoundTrip, infoBytesAcked, infoBytesReceived            = 68, 120, 128
	infoDataSegmentsIn, infoDataSegmentsOut, infoSize           = 152, 156, 160
)

// serverSocket is what the kernel says of a TCP socket.
type serverSocket struct {
	local, peer netip.AddrPort
	state       uint8
	cookie      [8]byte
	// timer is what is left of the running one, such as TIME_WAIT's.
	timer          time.Duration
	unread, unsent uint32

	// The rest needs hasInfo. It is about payload, but for sinceAck.
	hasInfo                                       bool
	sinceSent, sinceReceived, sinceAck, roundTrip time.Duration
	segmentsIn, segmentsOut                       uint32
	bytesIn, bytesOut                             uint64
}

func (s *serverSocket) parse(message []byte) error {
	if len(message) < diagAnswerSize {
		return errMalformed
	}
	native := binary.NativeEndian
	end := func(port, addr []byte) netip.AddrPort {
		a := netip.AddrFrom16([16]byte(addr)).Unmap()
		if message[0] == unix.AF_INET {
			a = netip.AddrFrom4([4]byte(addr))
		}
		return netip.AddrPortFrom(a, binary.BigEndian.Uint16(port))
	}
	millis := func(b []byte) time.Duration { return time.Duration(native.Uint32(b)) * time.Millisecond }
	*s = serverSocket{
		local: end(message[4:], message[8:]), peer: end(message[6:], message[24:]), state: message[diagAnswerState], cookie: [8]byte(message[diagAnswerCookie:]),
		timer: millis(message[52:]), unread: native.Uint32(message[56:]), unsent: native.Uint32(message[60:]),
	}
	var p parser
	for b := message[diagAnswerSize:]; len(b) > 0; {
		kind, info, rest := p.next(b)
		if b = rest; kind == diagInfo && len(info) >= infoSize {
			s.hasInfo = true
			s.sinceSent, s.sinceReceived = millis(info[infoLastDataSent:]), millis(info[infoLastDataReceived:])
			s.sinceAck, s.roundTrip = millis(info[infoLastAckReceived:]), millis(info[infoRoundTrip:])/1000
			s.segmentsIn, s.segmentsOut = native.Uint32(info[infoDataSegmentsIn:]), native.Uint32(info[infoDataSegmentsOut:])
			s.bytesIn, s.bytesOut = native.Uint64(info[infoBytesReceived:]), native.Uint64(info[infoBytesAcked:])
		}
	}
	if p.malformed {
		return errMalformed
	}
	return nil
}

func (s *serverSocket) silence() time.Duration { return min(s.sinceSent, s.sinceReceived) }

// seemsAsked decides where both ends last sent within one tick of the kernel's clock: the client
// is a segment or two ahead, and no delayed acknowledgement shows that the server came last.
func (s *serverSocket) seemsAsked() bool {
	ackedAfter := s.sinceSent - s.sinceAck
	ahead := int64(s.segmentsIn) - int64(s.segmentsOut)
	return (ahead == 1 || ahead == 2) && (ackedAfter <= 0 || ackedAfter >= time.Second/2)
}

// isScraped reports a connection whose requests have come at a round interval since it opened, and
// got larger answers. A TLS handshake comes before the first, in two segments.
func (s *serverSocket) isScraped(age time.Duration) bool {
	const leastRequest, leastAnswer, jitter = 48, 256, 300 * time.Millisecond
	segments := uint64(s.segmentsIn)
	if segments < 2 || s.bytesIn < segments*leastRequest || s.bytesOut < max(segments*leastAnswer, s.bytesIn) {
		return false
	}
	fits := func(intervals uint64) bool {
		n, span := time.Duration(intervals), age-s.sinceReceived
		interval := (span / n).Round(5 * time.Second)
		return interval >= 10*time.Second && interval <= 2*time.Minute && (span-n*interval).Abs() < jitter
	}
	if s.bytesIn%segments == 0 { // the same request each time
		return fits(segments - 1)
	}
	return segments >= 6 && fits(segments-3)
}

// diagQuery names the TCP socket from t.Src to t.Dst.
func diagQuery(t Tuple) []byte {
	query := make([]byte, diagRequestSize)
	query[0], query[1] = unix.AF_INET, byte(TCP)
	if t.Src.Addr().Is6() {
		query[0] = unix.AF_INET6
	}
	binary.BigEndian.PutUint16(query[8:], t.Src.Port())
	binary.BigEndian.PutUint16(query[10:], t.Dst.Port())
	copy(query[12:], t.Src.Addr().AsSlice())
	copy(query[28:], t.Dst.Addr().AsSlice())
	binary.NativeEndian.PutUint64(query[diagRequestCookie:], ^uint64(0)) // any socket
	return query
}

func (s *socket) askSockets(ctx context.Context, query []byte, flags int, visit func(*serverSocket)) error {
	query[2] = 1 << (diagInfo - 1)
	request := nl.NewNetlinkRequest(nl.SOCK_DIAG_BY_FAMILY, flags)
	request.AddRawData(query)
	var found serverSocket
	return s.call(ctx, request, func(message []byte) error {
		err := found.parse(message)
		if err == nil {
			visit(&found)
		}
		return err
	})
}

// findSocket returns the established connection from t.Src to t.Dst, or nil.
func (s *socket) findSocket(ctx context.Context, t Tuple) (found *serverSocket) {
	// Without the connection, the kernel answers with an error or with the listener.
	_ = s.askSockets(ctx, diagQuery(t), unix.NLM_F_ACK, func(answer *serverSocket) {
		if answer.state == unix.BPF_TCP_ESTABLISHED && answer.hasInfo {
			found = new(*answer)
		}
	})
	return found
}

// eachSocket visits the TCP sockets whose states are set in the mask. One of IPv6 can serve IPv4.
func (s *socket) eachSocket(ctx context.Context, states uint32, visit func(*serverSocket)) error {
	for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
		query := make([]byte, diagRequestSize)
		query[0], query[1] = family, byte(TCP)
		binary.NativeEndian.PutUint32(query[4:], states)
		if err := s.askSockets(ctx, query, unix.NLM_F_DUMP, visit); err != nil {
			return err
		}
	}
	return nil
}
