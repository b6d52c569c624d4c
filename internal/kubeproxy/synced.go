package kubeproxy

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"
)

const syncedMetric = "kubeproxy_sync_proxy_rules_last_timestamp_seconds"

// HasSynced asks kube-proxy, at its metrics address, whether it has written its rules for the
// family of addr. Its health port would not do: that passes before the first rules too.
func HasSynced(ctx context.Context, address string, addr netip.Addr) bool {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/metrics", nil)
	if err != nil {
		return false
	}
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	family := `{ip_family="IPv4"}`
	if addr.Is6() {
		family = `{ip_family="IPv6"}`
	}
	for lines := bufio.NewScanner(io.LimitReader(response.Body, 4<<20)); lines.Scan(); {
		// Older versions give no family.
		if name, text, _ := strings.Cut(lines.Text(), " "); name == syncedMetric || name == syncedMetric+family {
			seconds, _ := strconv.ParseFloat(text, 64)
			return seconds > 0
		}
	}
	return false
}
