package haproxy

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

// The bits of srv_admin_state and srv_check_state, and the values of srv_op_state.
const (
	forcedMaint  = 0x01
	forcedDrain  = 0x08
	trackedMaint = 0x02
	trackedDrain = 0x10
	dnsMaint     = 0x20
	// The other two bits only tell of the past, and stay set on a server that gets requests: 0x04 that
	// the file disabled it, and 0x40 that its name has changed, as it does when an SRV record fills it.
	outOfRotation = forcedMaint | forcedDrain | trackedMaint | trackedDrain | dnsMaint

	checksEnabled = 0x04

	opStopped  = 0
	opStopping = 3
)

// server is one row of "show servers state".
type server struct {
	backend, name string
	backendID     uint64
	// addr is zero for a slot that is empty, or leads to a Unix socket.
	addr                      netip.Addr
	port                      uint16
	op, admin, weight, checks uint64
	// health counts the checks that a stopped server has passed in a row.
	health uint64
}

func (s server) target() lbderegister.Target {
	return lbderegister.Target{ID: s.name, Port: s.port, Addr: s.addr}
}

// drained reports the state that Remove sets. Only then is "state ready" harmless: it also ends a maint.
func (s server) drained() bool { return s.admin&(forcedDrain|forcedMaint) == forcedDrain }

func (s server) checked() bool { return s.checks&checksEnabled != 0 }

func (s server) state() lbderegister.State {
	switch {
	case s.admin&outOfRotation != 0:
		return lbderegister.Leaving
	case s.op == opStopped && s.checked() && s.health > 0:
		return lbderegister.Starting
	case s.op == opStopped, s.op == opStopping, s.weight == 0:
		return lbderegister.Unhealthy
	}
	return lbderegister.Healthy
}

// servers reads one backend, or all if it is given no name. A backend that does not exist has none.
func (i instance) servers(ctx context.Context, backend string) ([]server, error) {
	command := "show servers state"
	if backend != "" {
		if err := checkName(backend); err != nil {
			return nil, i.failed(command, err)
		}
		command += " " + backend
	}
	reply, err := i.ask(ctx, command)
	if err != nil || reply == "Can't find backend." {
		return nil, err
	}
	servers, err := parseServers(reply)
	if err != nil {
		return nil, i.failed(command, err)
	}
	return servers, nil
}

func parseServers(reply string) ([]server, error) {
	version, rest, _ := strings.Cut(reply, "\n")
	header, rows, _ := strings.Cut(rest, "\n")
	if version != "1" || !strings.HasPrefix(header, "# ") {
		return nil, fmt.Errorf("the reply %.100q is no list of servers", reply)
	}
	columns := strings.Fields(header)[1:]
	var servers []server
	for line := range strings.Lines(rows) {
		r := row{columns: columns, values: strings.Fields(line)}
		s := server{
			backend: r.text("be_name"), name: r.text("srv_name"), backendID: r.number("be_id", 32), port: uint16(r.number("srv_port", 16)),
			op: r.number("srv_op_state", 8), admin: r.number("srv_admin_state", 16), weight: r.number("srv_uweight", 16),
			checks: r.number("srv_check_state", 32), health: r.number("srv_check_health", 32),
		}
		if addr, err := netip.ParseAddr(r.text("srv_addr")); err == nil {
			s.addr = addr.Unmap()
		}
		if r.bad != "" {
			return nil, fmt.Errorf("no usable %s in the row %.100q", r.bad, line)
		}
		servers = append(servers, s)
	}
	return servers, nil
}

// row finds values by their column's name, as releases add columns.
type row struct {
	columns, values []string
	// bad names a column that was missing or no number.
	bad string
}

func (r *row) text(column string) string {
	if i := slices.Index(r.columns, column); i >= 0 && i < len(r.values) {
		return r.values[i]
	}
	r.bad = column
	return ""
}

func (r *row) number(column string, bits int) uint64 {
	number, err := strconv.ParseUint(r.text(column), 10, bits)
	if err != nil {
		r.bad = column
	}
	return number
}
