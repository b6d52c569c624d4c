package conntrack

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const (
	// callLimit ends a call whose context has no earlier deadline.
	callLimit = 30 * time.Second
	pollSlice = 50 * time.Millisecond
	// The kernel fills at most 32 KiB at a time.
	receiveSize = 64 << 10
)

// socket receives into one buffer. nl's own receive loop copies every batch, which on a full
// table is some 70 MB of garbage for each reading, and cannot be interrupted.
type socket struct {
	*nl.NetlinkSocket
	buffer []byte
	// received is when the batch being visited arrived.
	received time.Time
}

func dial(protocol int) (*socket, error) {
	s, err := nl.Subscribe(protocol)
	if err != nil {
		return nil, fmt.Errorf("open a netlink socket: %w", err)
	}
	return &socket{NetlinkSocket: s, buffer: make([]byte, receiveSize)}, nil
}

// call sends a dump request, or one that asks for an acknowledgement, and visits each answer.
// A message is valid only during its visit.
func (s *socket) call(ctx context.Context, request *nl.NetlinkRequest, visit func([]byte) error) error {
	if err := s.Send(request); err != nil {
		return err
	}
	return s.await(ctx, request, visit)
}

// await visits the answers to a request that has been sent.
func (s *socket) await(ctx context.Context, request *nl.NetlinkRequest, visit func([]byte) error) error {
	for {
		batch, err := s.receive(ctx)
		if err != nil {
			return err
		}
		if done, err := visitBatch(batch, request.Seq, visit); done || err != nil {
			return err
		}
	}
}

func (s *socket) receive(ctx context.Context) ([]byte, error) {
	for ctx.Err() == nil {
		n, err := unix.Read(s.GetFd(), s.buffer)
		if err == nil {
			s.received = time.Now()
			return s.buffer[:n], nil
		}
		if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
			return nil, err
		}
		// The next read reports any error.
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(s.GetFd()), Events: unix.POLLIN}}, int(pollSlice.Milliseconds()))
	}
	return nil, ctx.Err()
}

func visitBatch(batch []byte, sequence uint32, visit func([]byte) error) (done bool, err error) {
	for len(batch) > 0 {
		if len(batch) < unix.NLMSG_HDRLEN {
			return false, errMalformed
		}
		size := binary.NativeEndian.Uint32(batch)
		if size < unix.NLMSG_HDRLEN || uint64(size) > uint64(len(batch)) {
			return false, errMalformed
		}
		kind, body := binary.NativeEndian.Uint16(batch[4:]), batch[unix.NLMSG_HDRLEN:size]
		switch {
		case binary.NativeEndian.Uint32(batch[8:]) != sequence:
		case kind == unix.NLMSG_DONE || kind == unix.NLMSG_ERROR:
			if len(body) >= 4 && binary.NativeEndian.Uint32(body) != 0 {
				return true, unix.Errno(-int32(binary.NativeEndian.Uint32(body)))
			}
			return true, nil
		case visit != nil:
			if err := visit(body); err != nil {
				return false, err
			}
		}
		batch = batch[min(align(int(size)), len(batch)):]
	}
	return false, nil
}

func align(n int) int { return (n + 3) &^ 3 }
