package healthcheck

import (
	"math/rand/v2"
	"strings"
	"testing"
)

var probes = []string{"/", "/login", "/status?deep=1"}

var requests = map[string]bool{
	"GET /healthz HTTP/1.0\r\n\r\n":                                          true,
	"OPTIONS /healthz HTTP/1.0\r\n\r\n":                                      true,
	"HEAD /health HTTP/1.1\r\nHost: a\r\nUser-Agent: curl/8\r\n\r\n":         true,
	"GET / HTTP/1.1\r\nHost: a\r\nuser-agent: ELB-HealthChecker/2.0\r\n\r\n": true,
	"GET / HTTP/1.1\r\nHost: a\r\nUser-Agent: GoogleHC/1.0\r\n\r\n":          true,
	"GET / HTTP/1.0\r\nUser-Agent: nginx/1.25.3 (health check)\r\n\r\n":      true,
	"GET /status?deep=1 HTTP/1.0\r\n\r\n":                                    true,

	"GET / HTTP/1.1\r\nHost: a\r\n\r\n":                                       false,
	"GET /login HTTP/1.1\r\nHost: a\r\nX-Api-Key: a\r\n\r\n":                  false,
	"GET /health?patient=7 HTTP/1.1\r\nHost: a\r\n\r\n":                       false,
	"GET http://other.example/health HTTP/1.1\r\nHost: a\r\n\r\n":             false,
	"GET /orders HTTP/1.1\r\nHost: a\r\n\r\n":                                 false,
	"GET /status HTTP/1.1\r\nHost: a\r\n\r\n":                                 false,
	"GET /healthz/../orders HTTP/1.1\r\nHost: a\r\n\r\n":                      false,
	"GET /login HTTP/1.1\r\nHost: a\r\nUser-Agent: curl/8\r\n\r\n":            false,
	"GET /health HTTP/1.1\r\nHost: a\r\nUser-Agent: Mozilla/5.0\r\n\r\n":      false,
	"GET /healthz HTTP/1.1\r\nHost: a\r\nUser-Agent: kube-probe/1.34\r\n\r\n": false,
	"GET /healthz HTTP/1.1\r\nHost: a\r\nx-forwarded-for: 192.0.2.1\r\n\r\n":  false,
	"GET /healthz HTTP/1.1\r\nHost: a\r\nAuthorization: a\r\n\r\n":            false,
	"POST /healthz HTTP/1.1\r\nHost: a\r\n\r\n":                               false,
	"GET /healthz HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\n":           false,
	"GET /healthz HTTP/1.1\r\nHost: a\r\n":                                    false,
	"GET /healthz HTTP/1.1\r\n\r\nGET /orders HTTP/1.1\r\n\r\n":               false,
	"\x16\x03\x01\r\n\r\n":                                                    false,
}

func TestOnlyABalancersOwnCheckIsRecognized(t *testing.T) {
	for request, want := range requests {
		if isCheck([]byte(request), probes) != want {
			t.Errorf("%q: want %v", request, want)
		}
	}
}

func TestNoPartOfACheckAndNothingAfterOneIsACheck(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for request, isOne := range requests {
		for range 20 {
			cut := 1 + random.IntN(len(request)-1)
			if isOne && (isCheck([]byte(request[:cut]), probes) || isCheck([]byte(request+request[cut:]), probes)) {
				t.Fatalf("%q, cut at %d", request, cut)
			}
		}
	}
}

func FuzzIsCheck(f *testing.F) {
	for request := range requests {
		f.Add(request)
	}
	f.Fuzz(func(t *testing.T, request string) {
		method, _, _ := strings.Cut(request, " ")
		if isCheck([]byte(request), probes) && method != "GET" && method != "HEAD" && method != "OPTIONS" {
			t.Errorf("%q would be answered with 503", request)
		}
	})
}
