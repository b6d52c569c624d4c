package kubeproxy

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
)

// ask returns the start of a page at kube-proxy's metrics address. Its health port would not do: Cilium
// serves that too, and it passes before the first rules are written.
func ask(ctx context.Context, url string, limit int64) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return "", fmt.Errorf("kube-proxy does not answer: %w", err)
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, limit)) // the caller judges what has come
	return string(body), nil
}

// Mode asks kube-proxy how it forwards. Every mode that it can name uses the connection table.
func Mode(ctx context.Context, address string) (string, error) {
	url := "http://" + address + "/proxyMode"
	mode, err := ask(ctx, url, 32)
	if mode = strings.TrimSpace(mode); err == nil && !slices.Contains([]string{"iptables", "nftables", "ipvs"}, mode) {
		return "", fmt.Errorf("%s names no mode of kube-proxy", url)
	}
	return mode, err
}

const syncedMetric = "kubeproxy_sync_proxy_rules_last_timestamp_seconds"

// HasSynced asks kube-proxy whether it has written its rules for the family of addr.
func HasSynced(ctx context.Context, address string, addr netip.Addr) bool {
	metrics, _ := ask(ctx, "http://"+address+"/metrics", 4<<20)
	family := `{ip_family="IPv4"}`
	if addr.Is6() {
		family = `{ip_family="IPv6"}`
	}
	for line := range strings.Lines(metrics) {
		// Older versions give no family.
		if name, text, _ := strings.Cut(strings.TrimSpace(line), " "); name == syncedMetric || name == syncedMetric+family {
			seconds, _ := strconv.ParseFloat(text, 64)
			return seconds > 0
		}
	}
	return false
}
