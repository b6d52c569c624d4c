package awsclient

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"time"
)

const (
	// keptConns is one for each path that is polled.
	keptConns = 4
	// maxReply leaves room for headers beside the longest body.
	maxReply = 2 * maxMetadata
)

// inlineTransport does plain HTTP with one host, in the caller's goroutine. http.Transport hands
// each request to two other goroutines, and waking their threads costs more than the request.
type inlineTransport struct {
	idle chan *keptConn
}

type keptConn struct {
	net.Conn
	unread io.LimitedReader
	in     *bufio.Reader
	out    *bufio.Writer
}

func newInlineTransport() *inlineTransport {
	return &inlineTransport{idle: make(chan *keptConn, keptConns)}
}

// RoundTrip is for requests that have no body and are safe to repeat.
func (t *inlineTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	select {
	case conn := <-t.idle:
		// Only using it shows whether the server has closed it meanwhile.
		if response, err := t.exchange(conn, request); err == nil || ctx.Err() != nil {
			return response, err
		}
	default:
	}
	dialer := net.Dialer{KeepAlive: -1}
	socket, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(request.URL.Hostname(), cmp.Or(request.URL.Port(), "80")))
	if err != nil {
		return nil, err
	}
	conn := &keptConn{Conn: socket, unread: io.LimitedReader{R: socket}, out: bufio.NewWriterSize(socket, 512)}
	conn.in = bufio.NewReaderSize(&conn.unread, 1024)
	return t.exchange(conn, request)
}

// exchange keeps the connection or closes it.
func (t *inlineTransport) exchange(conn *keptConn, request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
	response, err := conn.ask(request)
	if stop() && err == nil && !response.Close && conn.in.Buffered() == 0 {
		select {
		case t.idle <- conn:
			return response, nil
		default:
		}
	}
	_ = conn.Close()
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	return response, nil
}

// ask returns a response whose body has been read into memory.
func (c *keptConn) ask(request *http.Request) (*http.Response, error) {
	if err := cmp.Or(request.Write(c.out), c.out.Flush()); err != nil {
		return nil, err
	}
	c.unread.N = maxReply
	response, err := http.ReadResponse(c.in, request)
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(response.Body)
	if c.unread.N == 0 {
		return nil, errTooLarge
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, err
}

func (t *inlineTransport) closeIdle() {
	for {
		select {
		case conn := <-t.idle:
			_ = conn.Close()
		default:
			return
		}
	}
}
