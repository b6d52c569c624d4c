//go:build lab

package e2e

import (
	"io"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nodeagent/nodeagent/test/lab"
)

const apiPort, relayPort = "6443", "6444"

// apiRelay stands between the agents and the lab's API server, and makes every answer late.
type apiRelay struct{ delay atomic.Int64 }

func (r *apiRelay) setDelay(delay time.Duration) { r.delay.Store(int64(delay)) }

// carry has the stage's agents use the relay.
func (r *apiRelay) carry(o faultOptions) faultOptions {
	o.env = map[string]string{"KUBERNETES_SERVICE_HOST": lab.HostIP, "KUBERNETES_SERVICE_PORT": relayPort}
	o.beforeAgent = func(s *faultStage) {
		listener, err := net.Listen("tcp", net.JoinHostPort(lab.HostIP, relayPort))
		if err != nil {
			s.t.Fatal(err)
		}
		s.t.Cleanup(func() { _ = listener.Close() })
		go func() {
			for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
				go r.serve(client)
			}
		}()
	}
	return o
}

func (r *apiRelay) serve(client net.Conn) {
	defer client.Close()
	server, err := net.Dial("tcp", net.JoinHostPort(lab.HostIP, apiPort))
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	type chunk struct {
		data []byte
		due  time.Time
	}
	// The chunks wait side by side, or their delays would add up.
	answers := make(chan chunk, 4096)
	go func() {
		defer close(answers)
		for buffer := make([]byte, 32<<10); ; {
			n, err := server.Read(buffer)
			if err != nil {
				return
			}
			answers <- chunk{slices.Clone(buffer[:n]), time.Now().Add(time.Duration(r.delay.Load()))}
		}
	}()
	for answer := range answers {
		time.Sleep(time.Until(answer.due))
		_, _ = client.Write(answer.data) // a client that has gone ends the copy above
	}
}
