// Package gcpclient speaks to Compute Engine's metadata server and REST API. The agent reads two
// keys and makes one kind of call, which is not worth the memory of an SDK on every node.
package gcpclient

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"
)

// The variables that redirect the client.
const (
	MetadataHostVariable    = "GCE_METADATA_HOST"
	ComputeEndpointVariable = "NODEAGENT_COMPUTE_ENDPOINT"
)

const (
	// requestTimeout is short, as a preemption leaves no time to wait for an answer that is not coming.
	requestTimeout = 4 * time.Second
	// The length is checked outside the pattern, because regexp compiles x{1,63} to 63 copies of x.
	namePattern = `[a-z](?:[-a-z0-9]*[a-z0-9])?`
	longestName = 63
)

var (
	name = regexp.MustCompile(`^` + namePattern + `$`)
	// An old project's ID can start with a domain, as in example.com:shop.
	providerID = regexp.MustCompile(`^gce://((?:([a-z][-a-z0-9.]*):)?([^/]+))/([^/]+)/([^/]+)$`)
)

// IsName reports whether text can name a zone or a resource. Such a name is safe in a URL.
func IsName(text string) bool { return len(text) <= longestName && name.MatchString(text) }

// Instance is a virtual machine.
type Instance struct{ Project, Zone, Name string }

// ParseProviderID accepts gce://project/zone/name.
func ParseProviderID(id string) (Instance, bool) {
	parts := providerID.FindStringSubmatch(id)
	if parts == nil || len(parts[2]) > longestName || !IsName(parts[3]) || !IsName(parts[4]) || !IsName(parts[5]) {
		return Instance{}, false
	}
	return Instance{Project: parts[1], Zone: parts[4], Name: parts[5]}, true
}

// Client acts as the instance's service account. It is safe for concurrent use.
type Client struct {
	Instance
	// HTTP may have its transport replaced before the first call.
	HTTP *http.Client

	metadataHost, computeEndpoint string
	token                         tokenCache
}

// New makes no call.
func New(instance Instance) *Client {
	c := &Client{
		Instance: instance,
		// The address, and not the name, so that a notice does not depend on DNS.
		metadataHost:    cmp.Or(os.Getenv(MetadataHostVariable), "169.254.169.254"),
		computeEndpoint: strings.TrimSuffix(cmp.Or(os.Getenv(ComputeEndpointVariable), "https://compute.googleapis.com"), "/"),
		token:           tokenCache{lock: semaphore.NewWeighted(1)},
	}
	c.HTTP = &http.Client{
		Transport:     &http.Transport{Proxy: proxy, IdleConnTimeout: 30 * time.Second, MaxIdleConnsPerHost: 8},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return c
}

// proxy exempts the metadata server: through a proxy it would answer for another machine.
func proxy(request *http.Request) (*url.URL, error) {
	if request.Header.Get(flavorHeader) != "" {
		return nil, nil
	}
	return http.ProxyFromEnvironment(request)
}

type reply struct {
	status int
	header http.Header
	body   []byte
}

func (c *Client) send(request *http.Request, limit int64) (reply, error) {
	response, err := c.HTTP.Do(request)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, limit+1))
	if err == nil && int64(len(body)) > limit {
		err = fmt.Errorf("the answer is longer than %d bytes", limit)
	}
	return reply{response.StatusCode, response.Header, body}, err
}
