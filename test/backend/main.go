// Command backend is an application that does nothing to help a drain: it dies at once on SIGTERM.
//
//	/          answers "POD NODE"; ?sleep=2s delays the answer
//	/stream    sends a line every 200 ms, for ever or ?for=45s
//	/healthz   503 until READY_AFTER has passed
//	/session   sets a cookie if there is none, and answers 410 to one that this process did not set
//
// It speaks HTTP/1.1, and HTTP/2 without TLS.
// Every answer has the headers X-Pod, X-Node and X-Peer. UDP datagrams to the same port are echoed.
// Environment: PORT (default 8080), POD_NAME (default the host name), NODE_NAME, READY_AFTER (a duration),
// TLS (if set, it speaks only HTTPS).
package main

import (
	"cmp"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"syscall"
	"time"
)

func main() {
	if err := run(); err != nil {
		slog.Error("backend failed", "error", err)
		os.Exit(1)
	}
}

func run() error {
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	readyAfter, err := time.ParseDuration(cmp.Or(os.Getenv("READY_AFTER"), "0s"))
	if err != nil {
		return fmt.Errorf("READY_AFTER: %w", err)
	}
	hostname, _ := os.Hostname()
	s := &server{pod: cmp.Or(os.Getenv("POD_NAME"), hostname), node: os.Getenv("NODE_NAME"), readyAt: time.Now().Add(readyAfter)}

	address := ":" + cmp.Or(os.Getenv("PORT"), "8080")
	tcp, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	udp, err := net.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	failed := make(chan error, 2)
	web := &http.Server{Handler: s, Protocols: new(http.Protocols)}
	web.Protocols.SetHTTP1(true)
	web.Protocols.SetUnencryptedHTTP2(true)
	if os.Getenv("TLS") != "" {
		secure := &httptest.Server{Listener: tcp, Config: web} // it has a certificate
		secure.StartTLS()
	} else {
		go func() { failed <- web.Serve(tcp) }()
	}
	go func() { failed <- echo(udp) }()
	slog.Info("listening", "address", address, "pod", s.pod, "node", s.node)
	select {
	case err := <-failed:
		return err
	case <-terminated:
		slog.Info("got SIGTERM")
		return nil
	}
}

func echo(conn net.PacketConn) error {
	buffer := make([]byte, 64<<10)
	for {
		n, peer, err := conn.ReadFrom(buffer)
		if err != nil {
			return err
		}
		_, _ = conn.WriteTo(buffer[:n], peer) // the client sees the loss
	}
}
