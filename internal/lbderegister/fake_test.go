package lbderegister

import (
	"context"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

const labelSettle, groupSettle = 2 * time.Minute, 20 * time.Second

var (
	webRef   = GroupRef{Provider: "fake", ID: "web-id", Name: "web"}
	podAddr  = netip.MustParseAddr("10.1.0.1")
	webPod   = Pod{UID: "uid", Addrs: []netip.Addr{podAddr}}
	capacity = PeerCapacity{InZone: true}
)

func thisNode() Member {
	return Member{Target: Target{ID: "this", Port: 80}, State: Healthy, OnNode: true}
}
func thisPod() Member {
	return Member{Target: Target{ID: "pod", Port: 8080, Addr: podAddr}, State: Healthy}
}
func peer(state State) Member { return Member{Target: Target{ID: "peer", Port: 80}, State: state} }

// balancer is a Provider with one group.
type balancer struct {
	mu    sync.Mutex
	group Group
	// faults are by method. errHang makes a call last until its deadline.
	faults map[string]error
	// deaf makes writes succeed and change nothing.
	deaf       bool
	unfindable bool
	calls      []string
	// onRemove runs before a removal lands.
	onRemove func()
}

var errHang = context.DeadlineExceeded

func (b *balancer) call(ctx context.Context, method string, do func()) error {
	b.mu.Lock()
	b.calls = append(b.calls, method)
	err := b.faults[method]
	if err == nil {
		do()
	}
	b.mu.Unlock()
	if err == errHang { //nolint:errorlint // a marker, never wrapped
		<-ctx.Done()
	}
	return err
}

func (b *balancer) setState(targets []Target, state State) {
	for i, m := range b.group.Members {
		if !b.deaf && !m.Foreign && slices.ContainsFunc(targets, func(t Target) bool { return t.ID == m.ID }) {
			b.group.Members[i].State = state
		}
	}
}

func (*balancer) Name() string                                        { return "fake" }
func (*balancer) FindNew(context.Context, Subject, func(Group)) error { return nil }

func (b *balancer) Find(ctx context.Context, _ Subject, found func(Group)) error {
	var group Group
	err := b.call(ctx, "Find", func() { group, group.Members = b.group, slices.Clone(b.group.Members) })
	if len(group.Members)+len(group.Unseen) > 0 && !b.unfindable {
		found(group)
	}
	return err
}

func (b *balancer) Members(ctx context.Context, _ GroupRef) (members []Member, err error) {
	err = b.call(ctx, "Members", func() { members = slices.Clone(b.group.Members) })
	return members, err
}

func (b *balancer) Remove(ctx context.Context, _ GroupRef, targets []Target) error {
	if b.onRemove != nil {
		b.onRemove()
	}
	return b.call(ctx, "Remove", func() { b.setState(targets, Leaving) })
}

func (b *balancer) Restore(ctx context.Context, _ GroupRef, targets []Target) error {
	return b.call(ctx, "Restore", func() { b.setState(targets, Healthy) })
}

// slotted frees a slot once it has a new address, or if a health check covers it.
type slotted struct {
	*balancer
	checked bool
}

func (b slotted) Vacate(ctx context.Context, _ GroupRef, targets []Target) (kept []Target, err error) {
	err = b.call(ctx, "Vacate", func() {
		for _, target := range targets {
			if !b.checked && slices.ContainsFunc(b.group.Members, func(m Member) bool { return m.Target == target }) {
				kept = append(kept, target)
			} else {
				b.setState([]Target{target}, Healthy)
			}
		}
	})
	return kept, err
}

// rig is a Set on a fake clock.
type rig struct {
	*Set
	t                 *testing.T
	balancer          *balancer
	provider          Provider
	journal           *journal.Journal
	deadlines         step.Deadlines
	podAddrs          []netip.Addr
	labelled, failing bool
}

func withMembers(t *testing.T, name string, members []Member, scenario func(*rig)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			b := &balancer{group: Group{GroupRef: webRef, Members: members, Settle: groupSettle}, faults: map[string]error{}}
			r := &rig{t: t, balancer: b, provider: b, journal: journal.InMemory(), podAddrs: webPod.Addrs}
			r.deadlines = step.Deadlines{Start: time.Now(), Deadline: time.Now().Add(5 * time.Minute)}
			r.restart()
			scenario(r)
		})
	})
}

// restart keeps only the journal and the balancer.
func (r *rig) restart() {
	if r.Set != nil {
		r.stop()
		r.workers.Wait()
	}
	log := slog.New(slog.DiscardHandler)
	r.Set = NewSet(r.t.Context(), Options{
		Providers: func(context.Context) ([]Provider, error) { return []Provider{r.provider}, nil },
		Subject:   func(context.Context) (Subject, error) { return Subject{PodAddrs: r.podAddrs}, nil },
		Label:     r, Checks: r, LabelSettle: labelSettle, Journal: r.journal, Notes: &step.Notes{Log: log}, Log: log, Changed: func() {},
	})
	r.uptime = func() time.Duration { return time.Hour + time.Since(r.deadlines.Start) }
}

func (r *rig) Exclude(context.Context) error { r.labelled = true; return nil }
func (r *rig) Include(context.Context) error { r.labelled = false; return nil }
func (r *rig) Fail()                         { r.failing = true }
func (r *rig) Pass() error                   { r.failing = false; return nil }

// run repeats a step until it no longer waits, or the time is up.
func (r *rig) run(limit time.Duration, do func() step.Answer) step.Answer {
	for end := time.Now().Add(limit); ; time.Sleep(100 * time.Millisecond) {
		synctest.Wait()
		if answer := do(); !answer.IsWaiting() || step.Passed(end) {
			return answer
		}
	}
}

func (r *rig) check(limit time.Duration, capacity PeerCapacity) step.Answer {
	return r.run(limit, func() step.Answer { return r.Check(r.deadlines, capacity) })
}

func (r *rig) leave(limit time.Duration, capacity PeerCapacity) step.Answer {
	r.check(limit, capacity)
	r.SetLabel(r.t.Context(), r.deadlines)
	return r.run(limit, func() step.Answer { return r.Deregister(r.deadlines, capacity) })
}

func (r *rig) removePod() (at time.Time) {
	r.run(time.Minute, func() step.Answer {
		waiting := "the search"
		if !r.Reach(webPod).Searching {
			if at, waiting = r.RemovePod(webPod); waiting == "" {
				return step.Done("")
			}
		}
		return step.Waiting(waiting)
	})
	return at
}

func (r *rig) restore(limit time.Duration, serving bool) step.Answer {
	return r.run(limit, func() step.Answer {
		if serving {
			return r.Restore(r.t.Context(), []Pod{webPod})
		}
		return r.Restore(r.t.Context(), nil)
	})
}

func (r *rig) change(edit func(b *balancer)) {
	r.balancer.mu.Lock()
	defer r.balancer.mu.Unlock()
	edit(r.balancer)
}

func (r *rig) fault(method string, err error) { r.change(func(b *balancer) { b.faults[method] = err }) }

func (r *rig) edit(i int, edit func(*Member)) {
	r.change(func(b *balancer) { edit(&b.group.Members[i]) })
}

func (r *rig) state(i int) (state State) {
	r.edit(i, func(m *Member) { state = m.State })
	return state
}

func (r *rig) called(method string) (called bool) {
	r.change(func(b *balancer) { called = slices.Contains(b.calls, method) })
	return called
}

func (r *rig) recorded() int { return len(r.journal.Record().Removals) }

func (r *rig) noted(text string) bool {
	return strings.Contains(strings.Join(r.options.Notes.Lines(), "\n"), text)
}

func (r *rig) want(ok bool, what string) {
	r.t.Helper()
	if !ok {
		r.t.Fatalf("want %s; notes: %q; journal: %v", what, r.options.Notes.Lines(), r.journal.Record().Removals)
	}
}

func (r *rig) wantAnswer(got step.Answer, state step.State, text string) {
	r.t.Helper()
	if got.State != state || !strings.Contains(got.Text, text) {
		r.t.Fatalf("got %s: %s; want %s: %s", got.State, got.Text, state, text)
	}
}

func (r *rig) removalAt(port uint16) (at time.Time, settle time.Duration, leaves bool) {
	of := r.NodeRemovals().Of(port)
	return of.At, of.Settle, !of.Stays
}
