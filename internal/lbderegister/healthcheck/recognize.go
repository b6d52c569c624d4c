package healthcheck

import (
	"bufio"
	"bytes"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// checkers start the User-Agent of balancers' health checks, in lower case.
var checkers = []string{"elb-healthchecker", "googlehc", "envoy/hc", "load balancer agent", "keepaliveclient", "slbhealthcheck"}

// healthPaths are for nothing else, by convention.
var healthPaths = []string{
	"/health", "/healthz", "/healthcheck", "/health-check", "/_health", "/health/ready", "/healthz/ready", "/readyz", "/livez",
	"/-/healthy", "/-/ready", "/actuator/health", "/actuator/health/readiness",
}

// clientHeaders show a person, or a request that has come through the balancer and not from it.
var clientHeaders = []string{"Cookie", "Authorization", "Accept-Language", "Referer", "Origin", "Upgrade", "X-Forwarded-For", "Forwarded", "X-Real-Ip", "Via"}

// plainHeaders are all that a check has whose sender is not known by name. Any other may be a credential.
var plainHeaders = []string{"User-Agent", "Accept", "Accept-Encoding", "Connection", "Content-Length", "Cache-Control", "X-Haproxy-Server-State"}

// isCheck reports whether a connection's first bytes are a balancer's health check, and nothing more.
// probePaths are those of the pods behind the port.
func isCheck(data []byte, probePaths []string) bool {
	if !bytes.HasSuffix(data, []byte("\r\n\r\n")) {
		return false
	}
	rest := bufio.NewReaderSize(bytes.NewReader(data), len(data))
	r, err := http.ReadRequest(rest)
	if err != nil || rest.Buffered() > 0 || r.Body != http.NoBody || !slices.Contains([]string{http.MethodGet, http.MethodHead, http.MethodOptions}, r.Method) {
		return false
	}
	agent := strings.ToLower(r.UserAgent())
	switch {
	case slices.ContainsFunc(clientHeaders, func(name string) bool { return r.Header[name] != nil }):
		return false
	case slices.ContainsFunc(checkers, func(name string) bool { return strings.HasPrefix(agent, name) }):
		return true
	case strings.HasPrefix(agent, "nginx/") && strings.HasSuffix(agent, "(health check)"):
		return true
	case slices.ContainsFunc(slices.Collect(maps.Keys(r.Header)), func(name string) bool { return !slices.Contains(plainHeaders, name) }):
		return false
	case strings.HasPrefix(agent, "mozilla"), strings.HasPrefix(agent, "kube-probe"):
		return false
	case slices.Contains(healthPaths, r.RequestURI):
		return true
	}
	// A probe may fetch a page that clients use too, such as /login. Nearly all of those name themselves.
	return agent == "" && r.URL.Path != "/" && slices.Contains(probePaths, r.RequestURI)
}
