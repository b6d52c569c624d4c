package gcpfake

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
)

// pageSize is less than any client asks for, which the API allows.
const pageSize = 2

// Refuse is a fault that answers with one of the Compute API's errors.
func Refuse(status int, reason, message string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		fmt.Fprintf(w, `{"error":{"code":%d,"message":%q,"errors":[{"message":%[2]q,"domain":"global","reason":%q}]}}`, status, message, reason)
	}
}

// Two faults that differ only in their reason.
var (
	Denied    = Refuse(http.StatusForbidden, "insufficientPermissions", "Request had insufficient authentication scopes.")
	Throttled = Refuse(http.StatusForbidden, "rateLimitExceeded", "Rate Limit Exceeded")
)

type listedEndpoint struct {
	NetworkEndpoint struct {
		Instance    string     `json:"instance"`
		IPAddress   netip.Addr `json:"ipAddress,omitzero"`
		IPv6Address netip.Addr `json:"ipv6Address,omitzero"`
		Port        uint16     `json:"port"`
	} `json:"networkEndpoint"`
	Healths []listedHealth `json:"healths,omitempty"`
}

type listedHealth struct {
	HealthState string `json:"healthState"`
}

func (c *Cloud) listEndpoints(w http.ResponseWriter, r *http.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var request struct{ HealthStatus string }
	g, zone := c.groups[r.PathValue("group")], r.PathValue("zone")
	switch {
	case time.Now().After(c.tokens[strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")]):
		Refuse(http.StatusUnauthorized, "authError", "Request had invalid authentication credentials.")(w, r)
		return
	case json.NewDecoder(r.Body).Decode(&request) != nil:
		Refuse(http.StatusBadRequest, "parseError", "Invalid JSON payload received.")(w, r)
		return
	case g == nil || !slices.Contains(g.Zones, zone):
		Refuse(http.StatusNotFound, "notFound", "The resource was not found")(w, r)
		return
	}
	var page struct {
		Items         []listedEndpoint `json:"items,omitempty"`
		NextPageToken string           `json:"nextPageToken,omitempty"`
	}
	all := g.listed(zone, request.HealthStatus == "SHOW")
	from, _ := strconv.Atoi(strings.TrimPrefix(r.URL.Query().Get("pageToken"), "a+/="))
	if page.Items = all[min(from, len(all)):]; len(page.Items) > pageSize {
		page.Items, page.NextPageToken = page.Items[:pageSize], fmt.Sprint("a+/=", from+pageSize)
	}
	_ = json.NewEncoder(w).Encode(page) // the client sees the loss
}

func (g *Group) listed(zone string, withHealth bool) []listedEndpoint {
	var items []listedEndpoint
	for _, addr := range slices.SortedFunc(maps.Keys(g.endpoints), netip.AddrPort.Compare) {
		e := g.endpoints[addr]
		if e.instance.Zone != zone || !e.detachedAt.IsZero() {
			continue
		}
		var item listedEndpoint
		item.NetworkEndpoint.Instance, item.NetworkEndpoint.Port = e.instance.Name, addr.Port()
		if addr.Addr().Is4() {
			item.NetworkEndpoint.IPAddress = addr.Addr()
		} else {
			item.NetworkEndpoint.IPv6Address = addr.Addr()
		}
		if withHealth {
			for _, state := range g.healths(addr) {
				item.Healths = append(item.Healths, listedHealth{state})
			}
		}
		items = append(items, item)
	}
	return items
}
