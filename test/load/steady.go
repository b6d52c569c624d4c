package load

import (
	"crypto/tls"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// Steady is clients of Go's own that each keep one connection busy, and open another when it ends.
type Steady struct {
	scheme  string
	stop    func()
	running sync.WaitGroup

	mu       sync.Mutex
	requests []Request
}

// Protocol is what a Steady speaks.
type Protocol string

// HTTP2 is without TLS, and HTTPS is HTTP/1.1 with it.
const (
	HTTP1 Protocol = "HTTP/1.1"
	HTTP2 Protocol = "HTTP/2"
	HTTPS Protocol = "HTTPS"
)

// StartSteady starts so many clients of an address, which a path may follow. Each request takes so long.
func StartSteady(addr string, clients int, protocol Protocol, takes time.Duration) *Steady {
	stopped := make(chan struct{})
	s := &Steady{scheme: "http", stop: sync.OnceFunc(func() { close(stopped) })}
	if protocol == HTTPS {
		s.scheme = "https"
	}
	for range clients {
		transport := &http.Transport{Protocols: new(http.Protocols), TLSClientConfig: &tls.Config{InsecureSkipVerify: true}} // the backend signs its own
		transport.Protocols.SetHTTP1(protocol != HTTP2)
		transport.Protocols.SetUnencryptedHTTP2(protocol == HTTP2)
		client := &http.Client{Transport: transport, Timeout: openTimeout}
		s.running.Go(func() {
			defer client.CloseIdleConnections()
			for pause := time.Duration(0); ; {
				select {
				case <-stopped:
					return
				case <-time.After(pause):
				}
				if pause = 0; s.post(client, addr, takes) != nil {
					pause = takes
				}
			}
		})
	}
	return s
}

// post has a body that cannot be read twice, so the client does not retry it.
func (s *Steady) post(client *http.Client, addr string, takes time.Duration) error {
	r := Request{Start: time.Now()}
	response, err := client.Post(s.scheme+"://"+addr+"/?sleep="+takes.String(), "text/plain", io.NopCloser(strings.NewReader("order")))
	if err == nil {
		_, err = io.Copy(io.Discard, response.Body)
		response.Body.Close()
		r.Status, r.Pod, r.Node = response.StatusCode, response.Header.Get("X-Pod"), response.Header.Get("X-Node")
		if err == nil && r.Status != http.StatusOK {
			err = statusError(r.Status)
		}
	}
	if r.End, r.Err, r.Cause = time.Now(), err, causeOf(err); err != nil {
		Report(Loss{addr, r.Start, r.End, r.Cause})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, r)
	return err
}

// Stop waits for the requests in flight. It may be called again.
func (s *Steady) Stop() Result {
	s.stop()
	s.running.Wait()
	return newResult(slices.Clone(s.requests))
}
