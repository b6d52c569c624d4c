// Package webhook tells a receiver of a drain's start and end. No error from here holds the URL.
package webhook

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

const (
	attempts   = 3
	maxPending = 16
)

// Sender delivers messages in the background. Its methods are safe for concurrent use.
type Sender struct {
	settings            config.Webhook
	failed              func(Message, error)
	timeout, firstRetry time.Duration
	// maxWait is how long Flush and the next message wait for a message's first attempt.
	maxWait time.Duration
	pending atomic.Int32

	mu   sync.Mutex
	last *delivery
}

// delivery is one message on its way.
type delivery struct {
	// due is when maxWait has passed.
	due time.Time
	// tried is closed after the first attempt.
	tried chan struct{}
	// outdated is closed when there is a newer message.
	outdated chan struct{}
	arrived  atomic.Bool
	// awaited is false if the message before is overdue. Flush then does not wait for this one.
	awaited bool
}

// New returns a Sender that calls failed for each message that it gives up.
func New(settings config.Webhook, failed func(Message, error)) *Sender {
	return &Sender{settings: settings, failed: failed, timeout: 5 * time.Second, firstRetry: 2 * time.Second, maxWait: 500 * time.Millisecond}
}

// Check says what is wrong with the URL's file. It sends nothing.
func (s *Sender) Check() error {
	if s.settings.URLFile == "" {
		return nil
	}
	_, err := readURL(s.settings.URLFile)
	return err
}

// Send never blocks. It does nothing unless a webhook is set.
func (s *Sender) Send(message Message) {
	if s.settings.URLFile == "" {
		return
	}
	if s.pending.Add(1) > maxPending {
		s.pending.Add(-1)
		s.failed(message, errors.New("too many earlier messages are still on their way"))
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.last
	d := &delivery{due: time.Now().Add(s.maxWait), tried: make(chan struct{}), outdated: make(chan struct{})}
	d.awaited = before == nil || before.arrived.Load() || !step.Passed(before.due)
	s.last = d
	if before != nil {
		close(before.outdated)
	}
	go func() {
		defer s.pending.Add(-1)
		if before != nil {
			before.await(context.Background()) // in order, unless the receiver is slow
		}
		if err := s.deliver(d, message); err != nil {
			s.failed(message, err)
		}
	}()
}

// Flush gives the last message a moment to get out before the machine goes. It does not wait for a
// receiver that has left the message before unanswered.
func (s *Sender) Flush(ctx context.Context) {
	s.mu.Lock()
	last := s.last
	s.mu.Unlock()
	if last != nil && last.awaited {
		last.await(ctx)
	}
}

func (d *delivery) await(ctx context.Context) { step.Pause(ctx, d.tried, time.Until(d.due)) }

func (s *Sender) deliver(d *delivery, message Message) error {
	tried := sync.OnceFunc(func() { close(d.tried) })
	defer tried()
	body, err := message.encode(s.settings.Format)
	if err != nil {
		return err
	}
	// A start that arrived after its end would mislead. An end is worth having late.
	var outdated <-chan struct{}
	if message.Drain.Ended.IsZero() {
		outdated = d.outdated
	}
	backoff := step.Backoff{First: s.firstRetry, Longest: 2 * s.firstRetry}
	for attempt := 1; ; attempt++ {
		again, err := s.post(body)
		d.arrived.Store(err == nil)
		tried()
		if !again || attempt == attempts {
			return err
		}
		select {
		case <-outdated:
			return err
		case <-time.After(backoff.Next()):
		}
	}
}
