package awsclient

import (
	"context"
	"errors"
	"math/rand/v2"
	"reflect"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

const (
	firstAttempt   = 5 * time.Second
	longestAttempt = 15 * time.Second
	// maxFailures bounds the attempts that fail for any reason but throttling.
	maxFailures = 4

	elbService = "elasticloadbalancing"
	asgService = "autoscaling"
)

// Operation is a method of one of the SDK's clients.
type Operation[In, Out, Options any] func(context.Context, *In, ...func(*Options)) (*Out, error)

// Call runs one API call on the named resource. It outlasts throttling until ctx ends, tries a
// few times after a transient fault, and fails with an *Error.
func Call[In, Out, Options any](ctx context.Context, c *Client, resource string, op Operation[In, Out, Options], in *In) (*Out, error) {
	input := reflect.TypeFor[In]()
	service := elbService
	if strings.HasSuffix(input.PkgPath(), asgService) {
		service = asgService
	}
	var out *Out
	err := c.persist(ctx, service, func(ctx context.Context) (err error) {
		out, err = op(ctx, in)
		return err
	})
	if err != nil {
		return nil, &Error{Action: service + ":" + strings.TrimSuffix(input.Name(), "Input"), Resource: resource, Err: err}
	}
	return out, nil
}

type urgentKey struct{}

// Urgent marks calls that traffic is waiting on. Under throttling they retry sooner than the
// rest, and so get most of the account's rate.
func Urgent(ctx context.Context) context.Context {
	return context.WithValue(ctx, urgentKey{}, true)
}

// Throttled calls queue up, and only the first of each queue retries. Otherwise many nodes, each
// with many calls, would answer throttling with a flood.
type queueKey struct {
	service string
	urgent  bool
}

func newQueues() map[queueKey]chan struct{} {
	queues := map[queueKey]chan struct{}{}
	for _, key := range []queueKey{{elbService, true}, {elbService, false}, {asgService, true}, {asgService, false}} {
		queues[key] = make(chan struct{}, 1)
	}
	return queues
}

func (c *Client) persist(ctx context.Context, service string, attempt func(context.Context) error) error {
	if c.Region == "" {
		return errors.New("the Node's provider ID names no zone: set AWS_REGION")
	}
	urgent := ctx.Value(urgentKey{}) != nil
	backoff := step.Backoff{First: 200 * time.Millisecond, Longest: 20 * time.Second}
	if urgent {
		backoff.Longest = 2 * time.Second
	}
	queue, queued := c.queues[queueKey{service, urgent}], false
	leaveQueue := func() {
		if queued {
			<-queue
			queued = false
		}
	}
	defer leaveQueue()

	for failures := 0; ; {
		err := c.try(ctx, min(firstAttempt<<failures, longestAttempt), attempt)
		switch {
		case err == nil || ctx.Err() != nil:
			return err
		case throttled(err):
			if !queued {
				select {
				case queue <- struct{}{}:
					queued = true
				case <-ctx.Done():
				}
			}
		case transient(err):
			leaveQueue()
			if failures++; failures == maxFailures {
				return err
			}
		default:
			return err
		}
		if !step.Pause(ctx, nil, Jitter(backoff.Next())) {
			return errors.Join(err, ctx.Err())
		}
	}
}

func (c *Client) try(ctx context.Context, limit time.Duration, attempt func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if err := c.Authenticate(ctx); err != nil {
		return err
	}
	err := attempt(ctx)
	if tokenExpired(err) {
		if err := c.credentials.renew(ctx); err != nil {
			return err
		}
	}
	return err
}

func throttled(err error) bool {
	return retry.IsErrorThrottles(retry.DefaultThrottles).IsErrorThrottle(err) == aws.TrueTernary
}

func transient(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || tokenExpired(err) ||
		retry.IsErrorRetryables(retry.DefaultRetryables).IsErrorRetryable(err) == aws.TrueTernary
}

func tokenExpired(err error) bool { return strings.HasPrefix(Code(err), "ExpiredToken") }

// Jitter returns between half and all of d.
func Jitter(d time.Duration) time.Duration { return d/2 + rand.N(d/2+1) }
