package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
)

// KubeletConfig reads /configz from the kubelet of this machine's Node.
func (c *Client) KubeletConfig(ctx context.Context, self *corev1.Node) ([]byte, error) {
	addrs := NodeAddrs(self)
	if len(addrs) == 0 {
		return nil, errors.New("the Node has no address")
	}
	// kubelet's certificate is often its own. Dialling from the same address keeps the credentials on the machine.
	config := rest.CopyConfig(c.config)
	config.Insecure, config.CAFile, config.CAData, config.ServerName, config.Timeout = true, "", nil, "", callTimeout
	config.Dial = (&net.Dialer{LocalAddr: net.TCPAddrFromAddrPort(netip.AddrPortFrom(addrs[0], 0))}).DialContext
	config.Proxy = http.ProxyURL(nil)
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	kubelet := netip.AddrPortFrom(addrs[0], uint16(self.Status.DaemonEndpoints.KubeletEndpoint.Port))
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+kubelet.String()+"/configz", nil)
	if err != nil {
		return nil, err
	}
	request.Close = true
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("kubelet answers %s: that takes Kubernetes 1.33, and get on nodes/configz", response.Status)
	}
	return io.ReadAll(io.LimitReader(response.Body, 1<<20))
}
