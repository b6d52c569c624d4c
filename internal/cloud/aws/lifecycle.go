package aws

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"

	"github.com/nodeagent/nodeagent/internal/cloud/aws/awsclient"
	"github.com/nodeagent/nodeagent/internal/cloud/metadata"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

// lifecycle follows the state that Auto Scaling is taking the instance to.
type lifecycle struct {
	poller   metadata.Poller
	client   *awsclient.Client
	log      *slog.Logger
	hookName string
	// listenOnly leaves the hook alone.
	listenOnly bool
}

// heading is what a target lifecycle state means for the node.
type heading int

const (
	staying heading = iota + 1
	terminating
	toWarmPool
	terminatingInPool
)

func parseHeading(body []byte) (heading, error) {
	switch state := strings.TrimSpace(string(body)); state {
	case "InService", "Standby", "Detached":
		return staying, nil
	case "Terminated":
		return terminating, nil
	case "Warmed:Stopped", "Warmed:Running", "Warmed:Hibernated":
		return toWarmPool, nil
	case "Warmed:Terminated":
		return terminatingInPool, nil
	default:
		return 0, fmt.Errorf("unknown lifecycle state %.40q", state)
	}
}

// Watch starts a departure whenever the instance is headed out of service.
func (l *lifecycle) Watch(ctx context.Context, inbox trigger.Inbox) {
	var (
		last         heading
		served       bool
		authenticate sync.Once
		background   sync.WaitGroup
		stop         = func() {}
	)
	defer background.Wait()
	l.poller.Poll(ctx, func(body []byte) (err error) {
		now := staying
		if body != nil {
			if now, err = parseHeading(body); err != nil {
				return err
			}
			authenticate.Do(func() { background.Go(func() { l.authenticate(ctx) }) })
			served = served || now == staying
		}
		// A departure ends by a return to service, not by a path that goes missing.
		if now == last || body == nil && last != 0 {
			return nil
		}
		last = now
		stop()
		if now == staying {
			inbox.Withdraw(trigger.LifecycleHook)
			return nil
		}
		// A new instance passes through the warm pool too, and has nothing to drain.
		stop = l.depart(ctx, inbox, now, served || now == terminating, &background)
		return nil
	})
}

// depart returns a function that ends the departure, and waits until it can no longer notify.
func (l *lifecycle) depart(ctx context.Context, inbox trigger.Inbox, to heading, certain bool, background *sync.WaitGroup) (stop func()) {
	d := newDeparture(l, inbox, to)
	if certain {
		d.announce()
	}
	if l.listenOnly {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	background.Go(func() {
		defer close(done)
		d.run(ctx)
	})
	return func() {
		cancel()
		<-done
	}
}

func (l *lifecycle) authenticate(ctx context.Context) {
	if l.listenOnly {
		return
	}
	if err := l.client.Authenticate(ctx); err != nil && ctx.Err() == nil {
		l.log.Warn("the lifecycle hook cannot be completed without credentials", "err", err)
	}
}
