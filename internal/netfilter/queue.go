package netfilter

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"time"
	"unsafe"

	"github.com/florianl/go-nfqueue/v2"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// queueBuffer holds some thousand packets. The kernel doubles it, and uses only what is queued.
const queueBuffer = 2 << 20

// Queue hands packets to a function, and lets each go on. When it is full, packets pass it by.
type Queue struct {
	*nfqueue.Nfqueue
	number uint16
	stop   context.CancelFunc
}

// OpenQueue has look return the edited packet, or nil.
func OpenQueue(look func(packet []byte) []byte) (q *Queue, err error) {
	// Other programs take low numbers. The kernel refuses one that is in use.
	for range 3 {
		if q, err = bindQueue(uint16(1<<15+rand.N(1<<15)), look); err == nil {
			return q, nil
		}
	}
	return nil, fmt.Errorf("open a packet queue (needs CAP_NET_ADMIN and nfnetlink_queue): %w", err)
}

func bindQueue(number uint16, look func([]byte) []byte) (*Queue, error) {
	// Without the flag for GSO, the kernel splits large packets and completes their checksums first.
	// The socket's buffer is the only limit, as the kernel counts what passes by that one.
	bound, err := nfqueue.Open(&nfqueue.Config{
		NfQueue: number, Copymode: nfqueue.NfQnlCopyPacket, MaxPacketLen: math.MaxUint16, MaxQueueLen: math.MaxInt32, Flags: nfqueue.NfQaCfgFlagFailOpen,
	})
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	q := &Queue{Nfqueue: bound, number: number, stop: stop}
	pass := func(a nfqueue.Attribute) int {
		// A verdict fails if its packet is gone, as when its interface was removed.
		if a.Payload == nil {
			_ = q.SetVerdict(*a.PacketID, nfqueue.NfAccept)
		} else if edited := look(*a.Payload); edited == nil {
			_ = q.SetVerdict(*a.PacketID, nfqueue.NfAccept)
		} else {
			_ = q.SetVerdictWithOption(*a.PacketID, nfqueue.NfAccept, nfqueue.WithAlteredPacket(edited))
		}
		return 0
	}
	err = errors.Join(q.SetOption(netlink.NoENOBUFS, true), q.Con.SetReadBuffer(queueBuffer), q.Con.SetReadDeadline(time.Now().Add(callLimit)))
	if err == nil {
		err = q.RegisterWithErrorFunc(ctx, pass, func(err error) int {
			if errors.Is(err, os.ErrClosed) {
				return 1
			}
			return 0
		})
	}
	if err = errors.Join(err, q.Con.SetReadDeadline(time.Time{})); err != nil {
		q.Close()
		return nil, err
	}
	return q, nil
}

// Target is the end of a rule. It is the NFQUEUE of x_tables, which more kernels have than nftables' own.
// Packets pass it if the process has died.
func (q *Queue) Target() []expr.Any {
	const oneQueue, bypassIfUnbound = 1, 1
	info := make(xt.Unknown, 8)
	for i, value := range []uint16{q.number, oneQueue, bypassIfUnbound} {
		binary.NativeEndian.PutUint16(info[2*i:], value)
	}
	return []expr.Any{&expr.Target{Name: "NFQUEUE", Rev: 3, Info: &info}}
}

// Backlog returns how many packets have passed the queue by so far, and whether it is near to that now.
func (q *Queue) Backlog() (passedBy uint32, crowded bool) {
	raw, err := q.Con.SyscallConn()
	if err != nil {
		return 0, true
	}
	var info [unix.SK_MEMINFO_VARS]uint32
	size, errno := uint32(unsafe.Sizeof(info)), unix.EBADF
	_ = raw.Control(func(fd uintptr) {
		_, _, errno = unix.Syscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_MEMINFO, uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	})
	return info[unix.SK_MEMINFO_DROPS], errno != 0 || info[unix.SK_MEMINFO_RMEM_ALLOC] > info[unix.SK_MEMINFO_RCVBUF]/4
}

// Close drops what is still queued, and waits for look to return.
func (q *Queue) Close() {
	q.stop()
	_ = q.Nfqueue.Close()
}
