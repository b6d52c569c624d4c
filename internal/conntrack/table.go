package conntrack

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// ErrNotPermitted means that the kernel refused to show its table.
var ErrNotPermitted = errors.New("reading the connection table needs CAP_NET_ADMIN: run as root, or add that capability")

func tableRequest(message, flags int, family uint8) *nl.NetlinkRequest {
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_CTNETLINK<<8|message, flags)
	request.AddData(&nl.Nfgenmsg{NfgenFamily: family, Version: nl.NFNETLINK_V0})
	return request
}

// scan visits every TCP, UDP and SCTP flow, and counts the entries of all protocols.
// The flow is reused for the next visit.
func scan(ctx context.Context, visit func(f *Flow, now time.Time) error) (total int, err error) {
	return dump(ctx, tableRequest(nl.IPCTNL_MSG_CT_GET, unix.NLM_F_DUMP, unix.AF_UNSPEC), visit)
}

func dump(ctx context.Context, request *nl.NetlinkRequest, visit func(f *Flow, now time.Time) error) (total int, err error) {
	s, err := dial(unix.NETLINK_NETFILTER)
	if err != nil {
		return 0, err
	}
	defer s.Close()

	var f Flow
	var visitErr error
	err = s.call(ctx, request, func(message []byte) error {
		total++
		if err := f.parse(message); err != nil {
			return err
		}
		if f.Protocol == TCP || f.Protocol == UDP || f.Protocol == SCTP {
			visitErr = visit(&f, s.received)
		}
		return visitErr
	})
	switch {
	case visitErr != nil:
		return 0, visitErr
	case errors.Is(err, unix.EPERM):
		return 0, ErrNotPermitted
	case err != nil:
		return 0, fmt.Errorf("read the connection table: %w", err)
	}
	return total, nil
}
