package haproxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"regexp"
	"strings"
	"time"
)

const (
	commandTimeout = 3 * time.Second
	// maxReply is room for some 25,000 servers.
	maxReply = 8 << 20
)

// validName is what HAProxy allows in a name. None of it can end a word or a command.
var validName = regexp.MustCompile(`^[A-Za-z0-9_.:-]+$`)

func checkName(name string) error {
	if len(name) > 255 || !validName.MatchString(name) {
		return fmt.Errorf("refusing the name %.60q: want only letters, digits and _ . : -", name)
	}
	return nil
}

// instance is the address of one HAProxy's runtime API: host:port, or the path of a Unix socket.
type instance string

// addrs are those from which it is taken to reach its servers. With a Unix socket it runs on this node.
func (i instance) addrs(ctx context.Context, node []netip.Addr) []netip.Addr {
	host, _, err := net.SplitHostPort(string(i))
	if err != nil {
		return node
	}
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	addrs, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host) // with none, its checks count as clients
	for n := range addrs {
		if addrs[n] = addrs[n].Unmap(); addrs[n].IsLoopback() {
			return node
		}
	}
	return addrs
}

// ask sends one command and returns the whole reply.
func (i instance) ask(ctx context.Context, command string) (string, error) {
	reply, err := i.exchange(ctx, command)
	if err != nil {
		return "", i.failed(command, err)
	}
	return reply, nil
}

func (i instance) failed(command string, err error) error {
	return fmt.Errorf("HAProxy at %s: %s: %w", i, command, err)
}

func (i instance) exchange(ctx context.Context, command string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	network := "tcp"
	if strings.HasPrefix(string(i), "/") {
		network = "unix"
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, string(i))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	if _, err := io.WriteString(conn, command+"\n"); err != nil {
		return "", err
	}
	var reply strings.Builder
	switch size, err := io.Copy(&reply, io.LimitReader(conn, maxReply+1)); {
	case err != nil && ctx.Err() != nil:
		return "", fmt.Errorf("no reply in time: %w", ctx.Err())
	case err != nil:
		return "", err
	case size > maxReply:
		return "", fmt.Errorf("the reply is larger than %d MiB: name the backends in the setting haproxy.backends", maxReply>>20)
	case reply.String() != "\n" && !strings.HasSuffix(reply.String(), "\n\n"):
		// A reply that was cut short would pass for a backend with fewer servers.
		return "", errors.New("the reply does not end as the runtime API's do: is this a stats socket?")
	}
	return strings.TrimSpace(reply.String()), nil
}

// set changes one server. change is a constant of this package.
func (i instance) set(ctx context.Context, s server, change string) error {
	if err := errors.Join(checkName(s.backend), checkName(s.name)); err != nil {
		return i.failed("set server", err)
	}
	command := fmt.Sprintf("set server %s/%s %s", s.backend, s.name, change)
	switch reply, err := i.ask(ctx, command); {
	case err != nil:
		return err
	case reply == "", reply == "No such server.", reply == "No such backend.":
		return nil
	case reply == "Permission denied":
		return i.failed(command, errors.New(`permission denied: give the stats socket "level admin"`))
	default:
		return i.failed(command, fmt.Errorf("refused with %.100q", reply))
	}
}
