package awsclient

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"golang.org/x/sync/singleflight"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

// credentials renews at half-life, in the background. The SDK's cache alone renews at expiry,
// which may fall in a drain, when the Pod Identity agent is already gone.
type credentials struct {
	life    context.Context
	source  aws.CredentialsProvider
	log     *slog.Logger
	current atomic.Pointer[aws.Credentials]
	flight  singleflight.Group
	renewer sync.Once
}

// Retrieve waits for the source only when there are no valid credentials.
func (c *credentials) Retrieve(ctx context.Context) (aws.Credentials, error) {
	if held := c.current.Load(); held != nil && !held.Expired() {
		return *held, nil
	}
	defer c.renewer.Do(func() { go c.keepFresh() })
	if err := c.renew(ctx); err != nil {
		return aws.Credentials{}, err
	}
	return *c.current.Load(), nil
}

func (c *credentials) renew(ctx context.Context) error {
	done := c.flight.DoChan("", func() (any, error) {
		// Others may be waiting for this fetch, so it outlives the caller that started it.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), longestAttempt)
		defer cancel()
		if cache, ok := c.source.(*aws.CredentialsCache); ok {
			cache.Invalidate()
		}
		fresh, err := c.source.Retrieve(ctx)
		if err == nil {
			c.current.Store(&fresh)
		}
		return nil, err
	})
	var err error
	select {
	case result := <-done:
		err = result.Err
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return &credentialsError{err}
	}
	return nil
}

func (c *credentials) keepFresh() {
	failures := 0
	for {
		held := c.current.Load()
		if held != nil && !held.CanExpire {
			return
		}
		wait := time.Minute
		if held != nil && !held.Expired() {
			wait = max(time.Until(held.Expires)/2, time.Second)
		}
		if failures > 0 {
			wait = min(wait, time.Minute)
		}
		if !step.Pause(c.life, nil, wait) {
			return
		}
		err := c.renew(c.life)
		switch {
		case c.life.Err() != nil:
			return
		case err != nil:
			if failures++; failures == 1 && held != nil {
				c.log.Warn("cannot renew the AWS credentials; using the present ones", "until", held.Expires, "err", err)
			}
		case failures > 0:
			failures = 0
			c.log.Info("renewed the AWS credentials")
		}
	}
}

type credentialsError struct{ cause error }

func (e *credentialsError) Unwrap() error { return e.cause }

func (e *credentialsError) Error() string {
	return fmt.Sprintf("no AWS credentials (%s): give the agent a role through Pod Identity, IRSA or the instance profile", brief(e.cause))
}
