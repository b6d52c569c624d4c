package awsclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

const (
	metadataTimeout = 2 * time.Second
	maxMetadata     = 64 << 10
)

// ErrNoMetadata means that the metadata service answered, and has nothing under the path.
var ErrNoMetadata = errors.New("not in the instance metadata")

// metadata exists before the SDK's settings are loaded, because the credential chain needs it.
type metadata struct{ *imds.Client }

func (m *metadata) connect(cfg aws.Config, client *http.Client) {
	m.Client = imds.NewFromConfig(cfg, func(o *imds.Options) {
		o.HTTPClient = client
		o.EnableFallback = aws.FalseTernary
		// The second attempt replaces an expired token.
		o.Retryer = retry.NewStandard(func(o *retry.StandardOptions) {
			o.MaxAttempts = 2
			o.RateLimiter = ratelimit.None
			o.Backoff = retry.BackoffDelayerFunc(func(int, error) (time.Duration, error) { return 0, nil })
		})
		o.DisableDefaultMaxBackoff = true
	})
}

// Metadata reads a path under /latest/meta-data/ through IMDSv2.
func (c *Client) Metadata(ctx context.Context, path string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, metadataTimeout)
	defer cancel()
	out, err := c.metadata.GetMetadata(ctx, &imds.GetMetadataInput{Path: path})
	var response *smithyhttp.ResponseError
	if errors.As(err, &response) && response.HTTPStatusCode() == http.StatusNotFound {
		return nil, ErrNoMetadata
	}
	if err != nil {
		return nil, fmt.Errorf("read instance metadata %s: %s", path, brief(err))
	}
	defer out.Content.Close()
	body, err := io.ReadAll(io.LimitReader(out.Content, maxMetadata+1))
	if err != nil {
		return nil, fmt.Errorf("read instance metadata %s: %w", path, err)
	}
	if len(body) > maxMetadata {
		return nil, fmt.Errorf("read instance metadata %s: larger than %d KiB", path, maxMetadata>>10)
	}
	return body, nil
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
