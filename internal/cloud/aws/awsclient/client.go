// Package awsclient is the agent's one way to AWS: credentials, instance metadata, and API calls
// with deadlines, back-off and errors that name the IAM action.
package awsclient

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/credentials/endpointcreds"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	clb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/smithy-go/logging"
	"golang.org/x/sync/semaphore"
)

// Client holds the SDK's clients. They never retry by themselves: use them through Call.
type Client struct {
	Instance
	ELB *elbv2.Client
	CLB *clb.Client
	ASG *autoscaling.Client

	metadata    *metadata
	credentials *credentials
	queues      map[queueKey]chan struct{}
}

// New makes no network call. Once credentials have been used, they are renewed until ctx ends.
// transport is nil, except where a test on a fake clock takes the network's place.
func New(ctx context.Context, instance Instance, log *slog.Logger, transport http.RoundTripper) (*Client, error) {
	// Metadata and Pod Identity are link-local, so they must not follow HTTP_PROXY.
	direct := &http.Transport{MaxIdleConnsPerHost: 4, IdleConnTimeout: time.Minute, MaxResponseHeaderBytes: maxMetadata}
	local := cmp.Or[http.RoundTripper](transport, direct)
	meta := &metadata{transport: local, renewing: semaphore.NewWeighted(1)}
	cfg, err := config.LoadDefaultConfig(ctx,
		config.WithRegion(instance.Region),
		config.WithDefaultsMode(aws.DefaultsModeLegacy), // "auto" would call the metadata service
		config.WithLogger(logging.Nop{}),
		config.WithRetryer(func() aws.Retryer { return aws.NopRetryer{} }),
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTimeout(longestAttempt)),
		config.WithEC2RoleCredentialOptions(func(o *ec2rolecreds.Options) { o.Client = meta }),
		config.WithEndpointCredentialOptions(func(o *endpointcreds.Options) {
			o.HTTPClient = &http.Client{Transport: local, Timeout: longestAttempt}
		}),
		config.WithCredentialsCacheOptions(func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = 0 }),
	)
	if err != nil {
		return nil, fmt.Errorf("read the AWS settings from the environment: %w", err)
	}
	meta.endpoint, meta.unusable = metadataEndpoint(cfg)
	context.AfterFunc(ctx, direct.CloseIdleConnections)

	creds := &credentials{life: ctx, source: cfg.Credentials, log: log}
	cfg.Credentials = creds
	if transport != nil {
		cfg.HTTPClient = &http.Client{Transport: transport}
	}
	instance.Region = cfg.Region
	return &Client{
		Instance:    instance,
		ELB:         elbv2.NewFromConfig(cfg),
		CLB:         clb.NewFromConfig(cfg),
		ASG:         autoscaling.NewFromConfig(cfg),
		metadata:    meta,
		credentials: creds,
		queues:      newQueues(),
	}, nil
}

// Authenticate makes sure that there are credentials, and starts keeping them fresh. Whoever
// will need them in a drain calls it ahead of time, as their source may not survive the drain.
func (c *Client) Authenticate(ctx context.Context) error {
	_, err := c.credentials.Retrieve(ctx)
	return err
}
