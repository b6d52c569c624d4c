package elb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/time/rate"

	"github.com/nodeagent/nodeagent/internal/cloud/aws/awsclient"
)

// errOutOfTime ends a paced scan. The next one goes on from there.
var errOutOfTime = errors.New("no time is left for this scan")

// api makes ELB calls: at a set pace for a scan, and by priority for a drain.
type api struct {
	*awsclient.Client
	pace  *rate.Limiter
	queue *callQueue
	// canWait has a drain's call fail with errDeferred when the account is throttled.
	canWait bool
}

func call[In, Out, Options any](ctx context.Context, a api, resource string, op awsclient.Operation[In, Out, Options], in *In) (*Out, error) {
	if a.canWait {
		return awsclient.Call(ctx, a.Client, resource, unlessThrottled(a.queue, op), in)
	}
	if a.pace == nil {
		r := priorityOf(ctx)
		defer a.queue.await(ctx, r)()
		return awsclient.Call(ctx, a.Client, resource, withThrottling(a.queue, r, op), in)
	}
	if a.pace.Wait(ctx) != nil {
		return nil, errOutOfTime
	}
	out, err := awsclient.Call(ctx, a.Client, resource, op, in)
	if err != nil && ctx.Err() != nil {
		return nil, errOutOfTime
	}
	return out, err
}

func gone(err error) bool {
	code := awsclient.Code(err)
	return code == "TargetGroupNotFound" || code == "LoadBalancerNotFound"
}

// summary keeps many failures to one line.
func summary(errs []error) error {
	errs = slices.DeleteFunc(slices.Clone(errs), func(err error) bool { return err == nil })
	if len(errs) > 1 {
		return fmt.Errorf("%w (and %d more failures)", errs[0], len(errs)-1)
	}
	return cmp.Or(errs...)
}
