package step

import (
	"context"
	"sync"
	"time"
)

// Signal wakes everyone who waits for the world to change. The zero value is ready.
type Signal struct {
	mu   sync.Mutex
	next chan struct{}
}

// Next returns a channel that the next Wake closes. Take it before looking, or a change is missed.
func (s *Signal) Next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == nil {
		s.next = make(chan struct{})
	}
	return s.next
}

// Wake never blocks.
func (s *Signal) Wake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next != nil {
		close(s.next)
		s.next = nil
	}
}

// Follow calls visit now and after each Wake, until it returns false or ctx ends.
func (s *Signal) Follow(ctx context.Context, visit func() bool) {
	for woken := s.Next(); visit(); woken = s.Next() {
		select {
		case <-woken:
		case <-ctx.Done():
			return
		}
	}
}

// Pause waits until woken, which may be nil, or for the limit. It returns false once ctx has ended.
func Pause(ctx context.Context, woken <-chan struct{}, limit time.Duration) bool {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-woken:
	case <-timer.C:
	}
	return ctx.Err() == nil
}

// Pace spaces out a call that a step would otherwise make each time it is woken.
// The zero value is due at once.
type Pace struct{ next time.Time }

// Due reports whether the call may be made now, and if so holds back the next for the interval.
func (p *Pace) Due(interval time.Duration) bool {
	if !Passed(p.next) {
		return false
	}
	p.next = time.Now().Add(interval)
	return true
}
