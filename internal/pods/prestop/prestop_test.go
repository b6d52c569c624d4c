package prestop

import (
	"bufio"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

func hooked(host string, port intstr.IntOrString, path string) corev1.Container {
	return corev1.Container{Lifecycle: &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{HTTPGet: &corev1.HTTPGetAction{Host: host, Port: port, Path: path}}}}
}

func TestOnlyAPodWhoseServingContainersAllHaveTheHookIsHeld(t *testing.T) {
	with, serving := hooked("", intstr.FromInt32(1), "/drain"), corev1.Container{ReadinessProbe: new(corev1.Probe)}
	servingWith := with
	servingWith.Ports = []corev1.ContainerPort{{ContainerPort: 80}}
	for name, c := range map[string]struct {
		containers []corev1.Container
		want       bool
	}{
		"its only one":          {[]corev1.Container{with}, true},
		"beside a helper":       {[]corev1.Container{servingWith, {}}, true},
		"only the helper":       {[]corev1.Container{serving, with}, false},
		"one of two that might": {[]corev1.Container{with, {}}, false},
	} {
		if Holds(&corev1.Pod{Spec: corev1.PodSpec{Containers: c.containers}}, 1) != c.want {
			t.Errorf("%s: want %t", name, c.want)
		}
	}
	if Holds(&corev1.Pod{Spec: corev1.PodSpec{HostNetwork: true, Containers: []corev1.Container{with}}}, 1) {
		t.Error("a hook that kubelet cannot call holds its pod")
	}
}

func TestTargets(t *testing.T) {
	port := intstr.FromInt32(10288)
	named := hooked("localhost", intstr.FromString("agent"), "web")
	named.Ports = []corev1.ContainerPort{{Name: "agent", ContainerPort: 10288}}
	itsOwn := hooked("", port, "/its-own")
	itsOwn.Ports = named.Ports
	got := Targets(&corev1.Pod{Status: corev1.PodStatus{PodIPs: []corev1.PodIP{{IP: "10.0.0.1"}, {IP: "fd00::1"}}}, Spec: corev1.PodSpec{
		InitContainers: []corev1.Container{hooked("127.0.0.1", port, "")},
		Containers: []corev1.Container{
			{}, named, hooked("127.0.0.1", port, "/web"), hooked("127.0.0.1", port, "/web?v=2"),
			hooked("", port, "/drain"), itsOwn, hooked("127.0.0.1", intstr.FromInt32(80), "/another-port"),
		},
	}}, 10288)
	if want := map[string]int{"/": 1, "/web": 2, "/web?v=2": 1, "10.0.0.1/drain": 1, "fd00::1/drain": 1}; !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// FuzzTarget checks that a pod is found by the request that Go's client makes of its hook's path.
func FuzzTarget(f *testing.F) {
	for _, path := range []string{"", "web", "/a b", "/a%2Fb?x=1#y", "/100%", "//a//b", "/café?", "/../a"} {
		f.Add(path)
	}
	f.Fuzz(func(t *testing.T, path string) {
		declared := Targets(&corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{hooked("127.0.0.1", intstr.FromInt32(1), path)}}}, 1)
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
		if got, err := http.ReadRequest(bufio.NewReader(strings.NewReader(wire.String()))); err == nil && declared[Target(netip.Addr{}, got.URL)] != 1 {
			t.Errorf("the path %q is declared as %v and arrives as %q", path, declared, Target(netip.Addr{}, got.URL))
		}
	})
}
