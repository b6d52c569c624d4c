package awsclient

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"golang.org/x/sync/semaphore"
)

const (
	metadataTimeout = 2 * time.Second
	maxMetadata     = 64 << 10

	tokenLife = 5 * time.Minute
	// tokenMargin keeps a token from expiring on its way.
	tokenMargin     = 10 * time.Second
	tokenHeader     = "X-Aws-Ec2-Metadata-Token"
	tokenLifeHeader = "X-Aws-Ec2-Metadata-Token-Ttl-Seconds"
)

// ErrNoMetadata means that the metadata service answered, and has nothing under the path.
var ErrNoMetadata = errors.New("not in the instance metadata")

var errTooLarge = fmt.Errorf("larger than %d KiB", maxMetadata>>10)

// metadata speaks IMDSv2. The SDK's client builds its whole middleware stack for each read, which
// costs too much for reads that are made every second on every node. It also ignores a caller's
// deadline while another caller fetches the token, and reads an answer of any size.
type metadata struct {
	transport http.RoundTripper
	// endpoint is set once the SDK's settings are loaded, unless unusable says why there is none.
	endpoint url.URL
	unusable error

	token    atomic.Pointer[metadataToken]
	renewing *semaphore.Weighted
}

type metadataToken struct {
	// header is shared by all reads.
	header  http.Header
	renewAt time.Time
}

// Metadata reads a path under /latest/meta-data/ through IMDSv2.
func (c *Client) Metadata(ctx context.Context, path string) ([]byte, error) {
	return c.metadata.read(ctx, path)
}

// GetMetadata serves the SDK's provider of instance-profile credentials.
func (m *metadata) GetMetadata(ctx context.Context, in *imds.GetMetadataInput, _ ...func(*imds.Options)) (*imds.GetMetadataOutput, error) {
	body, err := m.read(ctx, strings.TrimPrefix(in.Path, "/"))
	if err != nil {
		return nil, err
	}
	return &imds.GetMetadataOutput{Content: io.NopCloser(bytes.NewReader(body))}, nil
}

func (m *metadata) read(ctx context.Context, path string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, metadataTimeout)
	defer cancel()
	body, err := m.try(ctx, path)
	if err != nil && !errors.Is(err, ErrNoMetadata) && ctx.Err() == nil {
		body, err = m.try(ctx, path) // with a new token, if the first was refused
	}
	if err != nil && !errors.Is(err, ErrNoMetadata) {
		return nil, fmt.Errorf("read instance metadata %s: %s", path, brief(err))
	}
	return body, err
}

func (m *metadata) try(ctx context.Context, path string) ([]byte, error) {
	token, err := m.validToken(ctx)
	if err != nil {
		return nil, fmt.Errorf("get a token: %w", err)
	}
	status, body, err := m.send(ctx, http.MethodGet, "/latest/meta-data/"+path, token.header)
	if err != nil {
		return nil, err
	}
	switch status {
	case http.StatusOK:
		return body, nil
	case http.StatusNotFound:
		return nil, ErrNoMetadata
	case http.StatusUnauthorized:
		m.token.CompareAndSwap(token, nil)
	}
	return nil, refusal(status)
}

func (m *metadata) validToken(ctx context.Context) (*metadataToken, error) {
	if token := m.token.Load(); token.fresh() {
		return token, nil
	}
	if err := m.renewing.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer m.renewing.Release(1)
	if token := m.token.Load(); token.fresh() {
		return token, nil
	}
	asked := time.Now()
	header := http.Header{tokenLifeHeader: {strconv.Itoa(int(tokenLife.Seconds()))}}
	status, body, err := m.send(ctx, http.MethodPut, "/latest/api/token", header)
	if err != nil {
		return nil, err
	}
	if status != http.StatusOK {
		return nil, refusal(status)
	}
	// A token that ends sooner, as in a hibernation, is refused and then replaced.
	token := &metadataToken{http.Header{tokenHeader: {string(body)}}, asked.Add(tokenLife - tokenMargin)}
	m.token.Store(token)
	return token, nil
}

func (t *metadataToken) fresh() bool { return t != nil && time.Now().Before(t.renewAt) }

// send follows no redirect, which would hand the token on.
func (m *metadata) send(ctx context.Context, method, path string, header http.Header) (status int, body []byte, err error) {
	if m.unusable != nil {
		return 0, nil, m.unusable
	}
	address := url.URL{Scheme: m.endpoint.Scheme, Host: m.endpoint.Host, Path: path}
	request := http.Request{Method: method, URL: &address, Header: header}
	response, err := m.transport.RoundTrip(request.WithContext(ctx))
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		_, _ = io.CopyN(io.Discard, response.Body, maxMetadata) // so that the connection is kept
		return response.StatusCode, nil, nil
	}
	body, err = io.ReadAll(io.LimitReader(response.Body, maxMetadata+1))
	if len(body) > maxMetadata {
		err = errTooLarge
	}
	return response.StatusCode, body, err
}

func refusal(status int) error {
	return fmt.Errorf("the service answers %d %s", status, http.StatusText(status))
}

// VPC returns the ID of the instance's VPC.
func (c *Client) VPC(ctx context.Context) (string, error) {
	mac, err := c.Metadata(ctx, "mac")
	if err != nil {
		return "", err
	}
	body, err := c.Metadata(ctx, "network/interfaces/macs/"+strings.TrimSpace(string(mac))+"/vpc-id")
	if err != nil {
		return "", err
	}
	id := strings.TrimSpace(string(body))
	if !strings.HasPrefix(id, "vpc-") {
		return "", fmt.Errorf("the instance metadata gives %.40q as the VPC", id)
	}
	return id, nil
}
