package kubeproxy

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"
)

// Mode asks kube-proxy, at its metrics address, how it forwards. Every mode that it can name uses
// the connection table. Its health port would not do: Cilium serves that too.
func Mode(ctx context.Context, address string) (string, error) {
	url := "http://" + address + "/proxyMode"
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
	body, err := io.ReadAll(io.LimitReader(response.Body, 32))
	mode := strings.TrimSpace(string(body))
	if err != nil || !slices.Contains([]string{"iptables", "nftables", "ipvs"}, mode) {
		return "", fmt.Errorf("%s names no mode of kube-proxy", url)
	}
	return mode, nil
}
