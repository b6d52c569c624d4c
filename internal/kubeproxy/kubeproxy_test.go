package kubeproxy

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/kube"
)

func decode[T any](t *testing.T, text string) *T {
	t.Helper()
	object := new(T)
	if err := json.Unmarshal([]byte(text), object); err != nil {
		t.Fatal(err)
	}
	return object
}

func summarize(t *testing.T, spec, ingress string) *Service {
	const form = `{"metadata":{"namespace":"shop","name":"web"},"spec":{%s},"status":{"loadBalancer":{"ingress":[%s]}}}`
	return Summarize(decode[corev1.Service](t, fmt.Sprintf(form, spec, ingress)))
}

func TestEntrancesOfAService(t *testing.T) {
	const (
		plain    = `"ports":[{"protocol":"TCP","port":80}]`
		nodePort = `"ports":[{"protocol":"TCP","port":80,"nodePort":30080}]`
	)
	type flows = []conntrack.Entrance
	at := func(addr string) conntrack.Entrance {
		return conntrack.Entrance{Addr: netip.MustParseAddr(addr), Port: 80, Protocol: conntrack.TCP}
	}
	own := conntrack.Entrance{Port: 30080, Protocol: conntrack.TCP}
	onNode := func(all ...conntrack.Entrance) []Entrance { return []Entrance{{"shop/web tcp/30080", 30080, all}} }
	portless := func(all ...conntrack.Entrance) []Entrance { return []Entrance{{"shop/web tcp/80", 0, all}} }

	for name, c := range map[string]struct {
		spec, ingress string
		want          []Entrance
	}{
		"a cluster IP is none":       {plain + `,"clusterIP":"10.96.0.9"`, "", nil},
		"NodePort":                   {nodePort, "", onNode(own)},
		"nor is the health check":    {nodePort + `,"healthCheckNodePort":31000`, "", onNode(own)},
		"a balancer's IP":            {nodePort, `{"ip":"192.0.2.1","ipMode":"VIP"}`, onNode(own, at("192.0.2.1"))},
		"a balancer that proxies":    {nodePort, `{"ip":"192.0.2.1","ipMode":"Proxy"}`, onNode(own)},
		"a balancer with a name":     {nodePort, `{"hostname":"lb.example"}`, onNode(own)},
		"two families, no NodePort":  {plain, `{"ip":"192.0.2.1"},{"ip":"2001:db8::1"}`, portless(at("192.0.2.1"), at("2001:db8::1"))},
		"an external IP counts once": {plain + `,"externalIPs":["192.0.2.1","192.0.2.2"]`, `{"ip":"192.0.2.1"}`, portless(at("192.0.2.1"), at("192.0.2.2"))},
		"UDP and SCTP": {`"ports":[{"protocol":"UDP","port":53,"nodePort":30053},{"protocol":"SCTP","port":53,"nodePort":30053}]`, "", []Entrance{
			{"shop/web udp/30053", 30053, flows{{Port: 30053, Protocol: conntrack.UDP}}},
			{"shop/web sctp/30053", 30053, flows{{Port: 30053, Protocol: conntrack.SCTP}}},
		}},
	} {
		if got := summarize(t, c.spec, c.ingress).Entrances; !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestSummaryAndSelection(t *testing.T) {
	web := summarize(t, `"externalTrafficPolicy":"Local","selector":{"app":"web","blank":""},"ports":[{"targetPort":8080},{"targetPort":"http"}]`, "")
	manual := summarize(t, `"externalTrafficPolicy":"Cluster"`, "")
	if !web.Local || manual.Local || !slices.Equal(web.TargetPorts, []uint16{8080}) {
		t.Errorf("got %+v and %+v", web, manual)
	}
	all, labels := Services{web, manual}, map[string]string{"app": "web", "blank": "", "more": "x"}
	if got := all.Selecting("shop", labels); !slices.Equal(got, []*Service{web}) {
		t.Errorf("got %v", got)
	}
	if got := append(all.Selecting("other", labels), all.Selecting("shop", map[string]string{"app": "web"})...); got != nil {
		t.Errorf("got %v", got)
	}
}

func TestFlowsOfAPod(t *testing.T) {
	pod := decode[corev1.Pod](t, `{"status":{"podIPs":[{"ip":"10.0.0.7"},{"ip":"2001:db8::7"}]},"spec":{
		"initContainers":[{"ports":[{"containerPort":15001}],"startupProbe":{"grpc":{"port":15021}}}],
		"containers":[{"ports":[{"name":"http","containerPort":8080,"hostPort":80}],
			"readinessProbe":{"httpGet":{"port":"http"}},"livenessProbe":{"tcpSocket":{"port":9000}},"startupProbe":{"exec":{}}}]}}`)
	services := []*Service{{TargetPorts: []uint16{8080, 8443}}}
	want := func(want string) {
		t.Helper()
		var got []string
		for _, w := range PodFlows(pod, services) {
			got = append(got, netip.AddrPortFrom(w.Addr, w.Port).String())
			if w.Side != conntrack.Back || !slices.Equal(w.ProbePorts, []uint16{15021, 8080, 9000}) || !slices.Equal(w.ListenPorts, []uint16{8080, 8443, 15001}) {
				t.Errorf("got %+v", w)
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	want("10.0.0.7:0 [2001:db8::7]:0")
	if !ServesHostPort(pod, 80) || ServesHostPort(pod, 8080) {
		t.Error("a pod serves its host ports and no other")
	}
	pod.Spec.HostNetwork, pod.Status.PodIPs = true, pod.Status.PodIPs[:1]
	want("10.0.0.7:8080 10.0.0.7:8443 10.0.0.7:15001")
	if !ServesHostPort(pod, 443) {
		t.Error("a pod on the host's network may serve any port")
	}
}

func TestMode(t *testing.T) {
	for body, want := range map[string]string{"iptables": "iptables", "nftables\n": "nftables", "ipvs": "ipvs", "404 page not found": "", "": ""} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/proxyMode" {
				fmt.Fprint(w, body)
			}
		}))
		if got, err := Mode(t.Context(), server.Listener.Addr().String()); got != want || (err == nil) != (want != "") {
			t.Errorf("%q: got %q and %v", body, got, err)
		}
		server.Close()
	}
}

func TestCatalogTriesUntilItHasTheList(t *testing.T) {
	var calls atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if calls.Add(1) == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprint(w, `{"items":[{"metadata":{"name":"web"}}]}`)
	}))
	defer server.Close()
	client, err := kube.New(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	changed := make(chan struct{})
	catalog := NewCatalog(t.Context(), client, func() { changed <- struct{}{} })
	if _, err := catalog.Services(); err == nil {
		t.Error("no error before the first list")
	}
	<-changed
	<-changed
	if services, err := catalog.Services(); len(services) != 1 || err != nil || calls.Load() != 2 {
		t.Errorf("got %v and %v after %d calls", services, err, calls.Load())
	}
}
