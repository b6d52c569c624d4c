package healthcheck

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/net/netutil"
	"golang.org/x/sys/unix"
)

// DefaultPort is where /in-service is served.
const DefaultPort = 10290

const (
	markerFile = "out-of-service"
	// A caller can hold one of maxCallers places for at most callerTime.
	maxCallers, callerTime = 512, 2 * time.Second
)

// Marker says that the node is to get no traffic. It is a file in each of some directories, so
// that every process can read it. One directory outlives a reboot, and another cannot fill up with logs.
type Marker []string

// Set fails only if no file could be written.
func (m Marker) Set() (err error) {
	written := false
	for _, dir := range m {
		if err = os.WriteFile(filepath.Join(dir, markerFile), nil, 0o644); err == nil {
			written = true
		}
	}
	if written {
		return nil
	}
	return err
}

// Clear puts the node back in service.
func (m Marker) Clear() (err error) {
	for _, dir := range m {
		// On a read-only disk, even a file that is not there cannot be removed.
		if one := (Marker{dir}); one.IsSet() {
			if removeErr := os.Remove(filepath.Join(dir, markerFile)); !errors.Is(removeErr, fs.ErrNotExist) {
				err = errors.Join(err, removeErr)
			}
		}
	}
	return err
}

// IsSet is false in any doubt, as a fault that all nodes share must not take them all out.
func (m Marker) IsSet() bool {
	for _, dir := range m {
		if _, err := os.Stat(filepath.Join(dir, markerFile)); err == nil {
			return true
		}
	}
	return false
}

func (m Marker) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	if w.Header().Set("Cache-Control", "no-store"); m.IsSet() {
		http.Error(w, "leaving", http.StatusServiceUnavailable)
	} else {
		fmt.Fprintln(w, "in service")
	}
}

// Serve answers /in-service on every address until ctx ends, and returns a function that waits for that.
//
// The agents and keepers of a node all share the port, so any one of them may stop. Linux gives IPv4
// callers to a socket of that family before one for both. So with first set, a process has them all
// while it runs, and another that hangs fails no check.
func Serve(ctx context.Context, answer http.Handler, port uint16, first bool) (wait func(), err error) {
	config := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) (err error) {
		return errors.Join(socket.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) }), err)
	}}
	config.SetMultipathTCP(false)
	networks := []string{"tcp"}
	if first {
		networks = []string{"tcp4", "tcp6"}
	}
	routes := http.NewServeMux()
	routes.Handle("GET /in-service", answer)
	routes.Handle("OPTIONS /in-service", answer) // HAProxy's default method
	server := &http.Server{Handler: routes, ReadTimeout: callerTime, WriteTimeout: callerTime, MaxHeaderBytes: 4 << 10}
	server.SetKeepAlivesEnabled(false)

	var serving sync.WaitGroup
	for i, network := range networks {
		listener, err := config.Listen(ctx, network, fmt.Sprintf(":%d", port))
		if err == nil {
			serving.Go(func() { _ = server.Serve(netutil.LimitListener(listener, maxCallers)) }) // it ends only by Shutdown
		} else if i == 0 { // a node may lack IPv6
			return func() {}, fmt.Errorf("%w: choose another port with --in-service-port, which is the chart's inServicePort", err)
		}
	}
	serving.Go(func() {
		<-ctx.Done()
		finishing, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = server.Shutdown(finishing)
		_ = server.Close()
	})
	return serving.Wait, nil
}
