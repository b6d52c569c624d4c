package conntrack

import (
	"context"
	"time"
)

const (
	// mostFollowed bounds the cost. Others take the place of those that end.
	mostFollowed = 256
	// These pace the readings of the whole table and of the followed flows, which both rest
	// restFactor times as long as they took.
	searchInterval = time.Second
	followInterval = time.Millisecond
	restFactor     = 4
	// answerSpin is how long to wait for a client's numbers without giving up the processor.
	answerSpin = 2 * time.Millisecond
)

// ClosePooled resets kept-alive TCP connections between two requests, from the given time until ctx
// ends, and returns how many. A busy pool reuses a connection within milliseconds, so each is read
// by itself about every millisecond. Only those that have shown nothing but plain exchanges of one
// request and one answer are touched. As with any close by a server, a request that the client
// sends within the same round trip is lost.
func ClosePooled(ctx context.Context, watches []Watch, from time.Time) (closed int, err error) {
	own, err := ownAddresses()
	if err != nil {
		return 0, err
	}
	p := pool{ender: ender{own: own}, followed: map[tuple]*exchanges{}}
	defer p.ender.release()
	if err := p.matcher.reset(watches, own); err != nil {
		return 0, err
	}
	var nextSearch time.Time
	for err == nil && ctx.Err() == nil {
		if began := time.Now(); began.After(nextSearch) {
			err = p.search(ctx)
			nextSearch = time.Now().Add(max(searchInterval, restFactor*time.Since(began)))
			p.interrupted = p.interrupted || time.Since(began) > burst
			continue
		}
		began := time.Now()
		err = p.follow(ctx, began.After(from))
		rest := max(followInterval, restFactor*time.Since(began))
		if len(p.followed) == 0 {
			rest = searchInterval / 10
		}
		if !p.interrupted {
			time.Sleep(rest)
		}
	}
	if ctx.Err() != nil {
		err = nil
	}
	return p.closed, err
}

type pool struct {
	matcher  matcher
	ender    ender
	followed map[tuple]*exchanges
	closed   int
	// interrupted means that something else has taken up time since the last round.
	interrupted bool
}

func (p *pool) search(ctx context.Context) error {
	_, err := scan(ctx, func(f *flow, now time.Time) error {
		// The order of a picked-up flow's ends is unknown, and with it who asks.
		eligible := f.protocol == TCP && f.state == tcpEstablished && f.hasCounters && !f.pickedUp()
		if eligible && len(p.followed) < mostFollowed && p.followed[f.orig] == nil && len(p.matcher.match(f)) > 0 {
			p.followed[f.orig] = &exchanges{flow: *f, movedAt: now}
		}
		return nil
	})
	if err != nil || len(p.followed) == 0 {
		return err
	}
	return p.ender.open(TCP)
}

func (p *pool) follow(ctx context.Context, mayClose bool) error {
	var fresh flow
	late := p.interrupted || !mayClose
	p.interrupted = false
	for key, x := range p.followed {
		// Keep the wire's queue short, so that the answer to a reset is first in it.
		if _, err := p.ender.answerWaiting(); err != nil {
			return err
		}
		found, err := p.ender.table.readEntry(ctx, &x.flow, &fresh)
		if err != nil {
			return err
		}
		if !found || fresh.state != tcpEstablished {
			delete(p.followed, key)
			continue
		}
		now := time.Now()
		if x.observe(&fresh, now, late); mayClose && x.betweenRequests(now) {
			delete(p.followed, key)
			p.interrupted = true
			return p.close(ctx, &x.flow)
		}
	}
	return nil
}

func (p *pool) close(ctx context.Context, f *flow) error {
	// Once begun it is finished, or the client would be left with a connection that leads nowhere.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callLimit)
	defer cancel()
	ended, err := p.ender.end(ctx, f)
	for began := time.Now(); err == nil && p.ender.awaited > 0 && time.Since(began) < answerSpin; {
		_, err = p.ender.answerWaiting()
	}
	if err != nil {
		return err
	}
	if ended {
		p.closed++
	}
	return p.ender.settle(ctx)
}
