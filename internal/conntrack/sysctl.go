package conntrack

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

const sysctlPrefix = "/proc/sys/net/netfilter/nf_conntrack_"

// EnableAccounting turns on counters and timestamps in this network namespace.
// Only flows that start afterwards have them.
func EnableAccounting() error {
	for _, name := range []string{"acct", "timestamp"} {
		if sysctl(name) == 1 {
			continue // the file may be read-only
		}
		if err := os.WriteFile(sysctlPrefix+name, []byte("1"), 0o644); err != nil {
			return fmt.Errorf("turn on net.netfilter.nf_conntrack_%s (needs the nf_conntrack module and a writable /proc/sys): %w", name, err)
		}
	}
	return nil
}

// sysctl returns zero for a setting that cannot be read.
func sysctl(name string) uint32 {
	text, _ := os.ReadFile(sysctlPrefix + name)
	value, _ := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 32)
	return uint32(value)
}

// timeouts are the seconds to which a packet resets an entry's timer. One that is unknown is
// zero, and proves no silence.
type timeouts struct {
	tcp [tcpClose + 1]uint32
	// tcpTroubled replaces a longer timeout while data is unacknowledged or is being retransmitted.
	tcpTroubled    uint32
	udp, udpStream uint32
	sctp           uint32
}

func readTimeouts() timeouts {
	t := timeouts{
		tcpTroubled: min(sysctl("tcp_timeout_unacknowledged"), sysctl("tcp_timeout_max_retrans")),
		udp:         sysctl("udp_timeout"),
		udpStream:   sysctl("udp_timeout_stream"),
		sctp:        sysctl("sctp_timeout_established"),
	}
	for i, state := range []string{"syn_sent", "syn_recv", "established", "fin_wait", "close_wait", "last_ack", "time_wait", "close"} {
		t.tcp[tcpSynSent+i] = sysctl("tcp_timeout_" + state)
	}
	return t
}

// silence is how long the flow has certainly carried no packet. Where either of two timers may
// be running, it assumes the shorter: the busiest flows would otherwise look days idle.
func (t *timeouts) silence(f *Flow) time.Duration {
	var one, other uint32
	switch {
	case !f.hasTimeout:
	case f.Protocol == TCP && int(f.state) < len(t.tcp):
		one, other = t.tcp[f.state], min(t.tcp[f.state], t.tcpTroubled)
	case f.Protocol == UDP:
		one, other = t.udp, t.udpStream
	case f.Protocol == SCTP && f.state == sctpEstablished:
		one, other = t.sctp, t.sctp
	}
	full := min(one, other)
	if full == 0 {
		return 0
	}
	if f.timeout > full {
		full = max(one, other)
	}
	// The kernel rounds the time left down.
	return time.Duration(max(int64(full)-int64(f.timeout)-1, 0)) * time.Second
}
