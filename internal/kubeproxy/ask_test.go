package kubeproxy

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
)

func TestHasSynced(t *testing.T) {
	for page, want := range map[string]bool{
		"# HELP " + syncedMetric + " 1\n":                false,
		syncedMetric + " 0\n":                            false,
		syncedMetric + " 1.7e+09\n":                      true,
		syncedMetric + "{ip_family=\"IPv6\"} 1.7e+09\n":  false,
		syncedMetric + "{ip_family=\"IPv4\"} 1.7e+09\n":  true,
		syncedMetric + "{ip_family=\"IPv4\"} whenever\n": false,
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, page) }))
		if got := HasSynced(t.Context(), server.Listener.Addr().String(), netip.MustParseAddr("10.0.0.1")); got != want {
			t.Errorf("%q: got %t", page, got)
		}
		server.Close()
	}
}
