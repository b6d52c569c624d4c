package gcpclient

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

const (
	maxPage = 2 << 20
	// maxPages of 500 endpoints is several times what a group can hold.
	maxPages = 100
)

// Endpoint is one member of a network endpoint group.
type Endpoint struct {
	Addr netip.Addr
	Port uint16
	// Healths has the verdict of each backend service that uses the group, such as HEALTHY.
	Healths []string
}

type endpointPage struct {
	Items []struct {
		NetworkEndpoint struct {
			IPAddress, IPv6Address netip.Addr
			Port                   uint16
		}
		Healths []struct{ HealthState string }
	}
	NextPageToken string
}

// Endpoints lists a network endpoint group of the instance's project. One that does not exist in
// the zone has none.
func (c *Client) Endpoints(ctx context.Context, zone, group string) ([]Endpoint, error) {
	if !IsName(zone) || !IsName(group) {
		return nil, fmt.Errorf("%.70q in %.70q is not the name of a network endpoint group", group, zone)
	}
	target := fmt.Sprintf("%s/compute/v1/projects/%s/zones/%s/networkEndpointGroups/%s/listNetworkEndpoints", c.computeEndpoint, c.Project, zone, group)
	endpoints, err := c.listEndpoints(ctx, target)
	if err != nil && statusOf(err) != http.StatusNotFound {
		return nil, fmt.Errorf("listNetworkEndpoints on %s in %s: %w", group, zone, err)
	}
	return endpoints, nil
}

func (c *Client) listEndpoints(ctx context.Context, target string) ([]Endpoint, error) {
	var endpoints []Endpoint
	query := url.Values{"maxResults": {"500"}}
	for range maxPages {
		body, err := c.post(ctx, target+"?"+query.Encode(), `{"healthStatus":"SHOW"}`)
		if err != nil {
			return nil, err
		}
		var page endpointPage
		if err := json.Unmarshal(body, &page); err != nil {
			return nil, fmt.Errorf("the answer is malformed: %w", err)
		}
		for _, item := range page.Items {
			endpoint := Endpoint{Addr: item.NetworkEndpoint.IPAddress, Port: item.NetworkEndpoint.Port}
			if !endpoint.Addr.IsValid() {
				endpoint.Addr = item.NetworkEndpoint.IPv6Address
			}
			for _, health := range item.Healths {
				endpoint.Healths = append(endpoint.Healths, health.HealthState)
			}
			endpoints = append(endpoints, endpoint)
		}
		if page.NextPageToken == "" {
			return endpoints, nil
		}
		query.Set("pageToken", page.NextPageToken)
	}
	return nil, fmt.Errorf("the list has more than %d pages", maxPages)
}

// post backs off on throttling until ctx ends. Any other failure that may pass gets one more try.
func (c *Client) post(ctx context.Context, target, body string) ([]byte, error) {
	var rejected string
	backoff := step.Backoff{First: 200 * time.Millisecond, Longest: 10 * time.Second}
	for retried := false; ; {
		var answer []byte
		token, err := c.accessToken(ctx, rejected)
		if err == nil {
			answer, err = c.postOnce(ctx, target, body, token)
		}
		switch status := statusOf(err); {
		case err == nil:
			return answer, nil
		case errors.Is(err, errThrottled):
		case status == http.StatusUnauthorized && !retried:
			rejected, retried = token, true
		case retried || errors.Is(err, ErrDenied) || status/100 == 4:
			return nil, err
		default:
			retried = true
		}
		if pause := backoff.Next(); !step.Pause(ctx, nil, pause/2+rand.N(pause)) {
			return nil, err
		}
	}
}

func (c *Client) postOnce(ctx context.Context, target, body, token string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target, strings.NewReader(body))
	if err != nil {
		return nil, fmt.Errorf("%s must be a URL: %w", ComputeEndpointVariable, err)
	}
	request.Header.Set("Authorization", "Bearer "+token)
	request.Header.Set("Content-Type", "application/json")
	answer, err := c.send(request, maxPage)
	if err == nil && answer.status != http.StatusOK {
		err = computeError(answer)
	}
	return answer.body, err
}
