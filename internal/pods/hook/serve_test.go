package hook

import (
	"bufio"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// pipes is a listener that works on the fake clock.
type pipes struct {
	conns  chan net.Conn
	closed chan struct{}
}

func (w *world) listen() pipes {
	p := pipes{make(chan net.Conn), make(chan struct{})}
	go w.Serve(p)
	return p
}

func (p pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-p.conns:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p pipes) Close() error   { close(p.closed); return nil }
func (p pipes) Addr() net.Addr { return &net.TCPAddr{} }

func (p pipes) send(request string) net.Conn {
	client, server := net.Pipe()
	p.conns <- server
	go func() { _, _ = io.WriteString(client, request) }()
	return client
}

func (p pipes) exchange(request string) <-chan answer {
	began, answered := time.Now(), make(chan answer, 1)
	conn := p.send(request)
	defer conn.Close()
	status := "closed"
	if response, err := http.ReadResponse(bufio.NewReader(conn), nil); err == nil {
		status = response.Status
		_ = response.Body.Close()
	}
	answered <- answer{time.Since(began), status}
	return answered
}

const fromKubelet = "GET /web HTTP/1.1\r\nHost: 127.0.0.1:10288\r\nUser-Agent: kube-lifecycle/1.34\r\n\r\n"

func TestServing(t *testing.T) {
	for name, c := range map[string]struct {
		request, status string
		after           time.Duration
	}{
		"kubelet":         {fromKubelet, "200", 45 * second},
		"an unknown path": {strings.Replace(fromKubelet, "/web", "/wbe", 1), "404", 0},
		"a POST":          {strings.Replace(fromKubelet, "GET", "POST", 1), "400", 0},
		"a body":          {strings.Replace(fromKubelet, "\r\n\r\n", "\r\nContent-Length: 2\r\n\r\nhi", 1), "400", 0},
		"a long header":   {strings.Replace(fromKubelet, "kube-", strings.Repeat("k", 20<<10), 1), "431", 0},
		"silence":         {"", "closed", readTimeout},
	} {
		inWorld(t, name, func(w *world) {
			w.run("a", busyGap, 40*second, 0)
			w.remove("a", time.Hour)
			w.want(w.listen().exchange(c.request), c.after, c.status)
			time.Sleep(time.Minute)
		})
	}
	inWorld(t, "one connection too many", func(w *world) {
		w.run("a", busyGap, 40*second, 0)
		w.remove("a", time.Hour)
		p := w.listen()
		first := p.send(fromKubelet)
		for range maxConnections - 1 {
			defer p.send(fromKubelet).Close()
		}
		w.want(p.exchange(fromKubelet), 0, "closed")
		_ = first.Close()
		synctest.Wait()
		w.want(p.exchange(fromKubelet), 45*second, "200")
	})
}

func TestTargetsOf(t *testing.T) {
	port := intstr.FromInt32(10288)
	named := hooked("localhost", intstr.FromString("agent"), "web")
	named.Ports = []corev1.ContainerPort{{Name: "agent", ContainerPort: 10288}}
	got := targetsOf(&corev1.Pod{Spec: corev1.PodSpec{
		InitContainers: []corev1.Container{hooked("127.0.0.1", port, "")},
		Containers: []corev1.Container{
			{}, named, hooked("127.0.0.1", port, "/web"), hooked("127.0.0.1", port, "/web?v=2"),
			hooked("", port, "/its-own"), hooked("127.0.0.1", intstr.FromInt32(80), "/another-port"),
		},
	}}, 10288)
	if want := map[string]int{"/": 1, "/web": 2, "/web?v=2": 1}; !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// FuzzTarget checks that a pod is found by the request that Go's client makes of its hook's path.
func FuzzTarget(f *testing.F) {
	for _, path := range []string{"", "web", "/a b", "/a%2Fb?x=1#y", "/100%", "//a//b", "/café?", "/../a"} {
		f.Add(path)
	}
	f.Fuzz(func(t *testing.T, path string) {
		declared := targetsOf(&corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{hooked("127.0.0.1", intstr.FromInt32(1), path)}}}, 1)
		u, err := url.Parse(path)
		if err != nil {
			u = &url.URL{Path: path}
		}
		u.Scheme, u.Host = "http", "127.0.0.1:1"
		var wire strings.Builder
		sent, err := http.NewRequest(http.MethodGet, u.String(), nil)
		if err != nil || u.Opaque != "" || sent.Write(&wire) != nil {
			return
		}
		if got, err := http.ReadRequest(bufio.NewReader(strings.NewReader(wire.String()))); err == nil && declared[targetOf(got.URL)] != 1 {
			t.Errorf("the path %q is declared as %v and arrives as %q", path, declared, targetOf(got.URL))
		}
	})
}
