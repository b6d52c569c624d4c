package load

import (
	"fmt"
	"net"
	"net/http"
	"testing"
)

func TestIdleClientsRecordHowTheyEnded(t *testing.T) {
	served := make(chan *net.TCPConn, 3)
	p := serve(t, func(c *net.TCPConn, _ int, _ *http.Request) { served <- c; fmt.Fprint(c, okResponse) })
	clients, err := Idle(p.addr, 3)
	if err != nil {
		t.Fatal(err)
	}
	reset(<-served)
	(<-served).Close()
	<-clients[0].Done()
	<-clients[1].Done()
	clients[2].Close()
	for i, want := range []Cause{Reset, Closed, ""} {
		if state := clients[i].State(); state.Cause != want || state.Ended.IsZero() != (want == "") || clients[i].Pod != "web-1" {
			t.Errorf("client %d of pod %q has %+v, want cause %q", i, clients[i].Pod, state, want)
		}
	}
}

func TestStreamRecordsDataAndItsCut(t *testing.T) {
	served := make(chan *net.TCPConn, 1)
	p := serve(t, func(c *net.TCPConn, _ int, _ *http.Request) {
		fmt.Fprint(c, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
		served <- c
	})
	stream, err := Stream(p.addr)
	if err != nil {
		t.Fatal(err)
	}
	c, opened := <-served, stream.State().LastData
	fmt.Fprint(c, "1\r\nx\r\n")
	waitFor(t, "the chunk", func() bool { return stream.State().LastData.After(opened) })
	if state := stream.State(); !state.Ended.IsZero() {
		t.Errorf("an open stream has %+v", state)
	}
	reset(c)
	<-stream.Done()
	if state := stream.State(); state.Cause != Reset || state.Ended.Before(state.LastData) {
		t.Errorf("a cut stream has %+v", state)
	}
}
