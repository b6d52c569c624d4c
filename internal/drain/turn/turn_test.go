package turn

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/kube"
)

// store keeps Leases with the API server's rules on names and versions.
type store struct {
	mu              sync.Mutex
	leases          map[string]*coordinationv1.Lease
	version         int
	calls, listed   int
	loseNextReplyOf string
}

var resource = coordinationv1.Resource("leases")

func (s *store) enter() func() {
	time.Sleep(time.Millisecond)
	s.mu.Lock()
	s.calls++
	return s.mu.Unlock
}

func (s *store) Get(_ context.Context, _, name string) (*coordinationv1.Lease, error) {
	defer s.enter()()
	if s.leases[name] == nil {
		return nil, apierrors.NewNotFound(resource, name)
	}
	return s.leases[name].DeepCopy(), nil
}

func (s *store) List(context.Context, kube.Query) (all []*coordinationv1.Lease, _ error) {
	defer s.enter()()
	for _, lease := range s.leases {
		all = append(all, lease.DeepCopy())
		s.listed++
	}
	return all, nil
}

func (s *store) put(lease *coordinationv1.Lease) (*coordinationv1.Lease, error) {
	s.version++
	lease = lease.DeepCopy()
	lease.ResourceVersion = strconv.Itoa(s.version)
	s.leases[lease.Name] = lease
	if s.loseNextReplyOf == kube.HolderOf(lease) {
		s.loseNextReplyOf = "nobody"
		return nil, errors.New("the reply was lost")
	}
	return lease.DeepCopy(), nil
}

func (s *store) Create(_ context.Context, _ string, lease *coordinationv1.Lease) (*coordinationv1.Lease, error) {
	defer s.enter()()
	if s.leases[lease.Name] != nil {
		return nil, apierrors.NewAlreadyExists(resource, lease.Name)
	}
	return s.put(lease)
}

func (s *store) Update(_ context.Context, _, name string, lease *coordinationv1.Lease) (*coordinationv1.Lease, error) {
	defer s.enter()()
	if old := s.leases[name]; old == nil || old.ResourceVersion != lease.ResourceVersion {
		return nil, apierrors.NewConflict(resource, name, errors.New("changed"))
	}
	return s.put(lease)
}

func (s *store) Delete(_ context.Context, _, name string, options metav1.DeleteOptions) error {
	defer s.enter()()
	if old := s.leases[name]; old == nil || old.ResourceVersion != *options.Preconditions.ResourceVersion {
		return apierrors.NewConflict(resource, name, errors.New("changed"))
	}
	delete(s.leases, name)
	return nil
}

type cluster struct {
	store
	t        *testing.T
	nodes    int
	atOnce   string
	journals sync.Map
}

func (c *cluster) journalOf(name string) *journal.Journal {
	records, _ := c.journals.LoadOrStore(name, new(journal.Journal))
	return records.(*journal.Journal)
}

func inCluster(t *testing.T, nodes int, atOnce string, play func(*cluster)) {
	synctest.Test(t, func(t *testing.T) {
		play(&cluster{store: store{leases: map[string]*coordinationv1.Lease{}}, t: t, nodes: nodes, atOnce: atOnce})
	})
}

// agent is on a control-plane node if its name starts with c.
func (c *cluster) agent(name string) (taker *Taker, crash func()) {
	ctx, crash := context.WithCancel(c.t.Context())
	return New(ctx, Options{
		Leases: &c.store, Node: name, Limit: config.Turns{AtOnce: c.atOnce}.Limit, Log: slog.New(slog.DiscardHandler),
		CountNodes:   func(context.Context) (int, error) { return c.nodes, nil },
		ControlPlane: func() bool { return name[0] == 'c' },
		Journal:      c.journalOf(name),
		Self:         func() (*corev1.Node, error) { return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, nil },
	}), crash
}

// wait returns how long it took to get a turn, or the limit.
func (c *cluster) wait(taker *Taker, limit time.Duration) time.Duration {
	began := time.Now()
	for ; time.Since(began) < limit; time.Sleep(100 * time.Millisecond) {
		if holders, err := taker.Take(c.t.Context(), false); err == nil && len(holders) == 0 {
			return time.Since(began)
		}
	}
	return limit
}

func (c *cluster) wantWait(taker *Taker, least, most time.Duration) {
	c.t.Helper()
	if took := c.wait(taker, time.Hour); took < least || took > most {
		c.t.Errorf("%s waited %s, want %s to %s", taker.options.Node, took, least, most)
	}
}

func TestNoMoreThanTheLimitLeaveAtOnceAndAllGetThere(t *testing.T) {
	for _, c := range []struct {
		nodes, leaving, want int
		atOnce               string
	}{{3, 3, 1, "25%"}, {12, 12, 3, "25%"}, {12, 12, 5, "5"}, {200, 120, 50, "25%"}} {
		inCluster(t, c.nodes, c.atOnce, func(cluster *cluster) {
			var mu sync.Mutex
			var all sync.WaitGroup
			out, most := 0, 0
			count := func(change int) {
				mu.Lock()
				defer mu.Unlock()
				out += change
				most = max(most, out)
			}
			for i := range c.leaving {
				taker, _ := cluster.agent(fmt.Sprint("n", i))
				all.Go(func() {
					cluster.wantWait(taker, 0, 4*time.Minute)
					count(1)
					time.Sleep(time.Minute) // longer than a Lease lasts
					count(-1)
					taker.Pass(cluster.t.Context())
				})
			}
			all.Wait()
			if most != c.want || len(cluster.leases) > 0 {
				t.Errorf("%+v: %d left at once, and %d Leases remain", c, most, len(cluster.leases))
			}
		})
	}
}

func TestWaitingNamesTheHolder(t *testing.T) {
	inCluster(t, 3, "25%", func(c *cluster) {
		first, _ := c.agent("n1")
		second, _ := c.agent("n2")
		if _, _ = first.Take(c.t.Context(), true); c.calls != 1 {
			t.Errorf("a node that leaves alone made %d calls", c.calls)
		}
		if holders, err := second.Take(c.t.Context(), false); !slices.Equal(holders, []string{"n1"}) {
			t.Errorf("got %v, %v", holders, err)
		}
	})
}

func TestDeadHoldersTurnRunsOut(t *testing.T) {
	for name, c := range map[string]struct{ deadFor, least, most time.Duration }{
		"just now": {0, leaseDuration, leaseDuration + 3*time.Second},
		"long ago": {time.Hour, 0, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, 3, "1", func(cluster *cluster) {
				first, crash := cluster.agent("n1")
				cluster.wantWait(first, 0, time.Second)
				crash()
				time.Sleep(c.deadFor)
				second, _ := cluster.agent("n2")
				cluster.wantWait(second, c.least, c.most)
				if first.Pass(cluster.t.Context()); len(cluster.leases) != 1 {
					t.Error("the old holder took the new one's turn away")
				}
			})
		})
	}
}

func TestHolderKeepsItsTurnOverARestartAndALostReply(t *testing.T) {
	inCluster(t, 3, "1", func(c *cluster) {
		first, crash := c.agent("n1")
		c.wantWait(first, 0, time.Second)
		crash()
		again, _ := c.agent("n1")
		c.wantWait(again, 0, time.Second)
		unlock := c.enter()
		c.loseNextReplyOf = "n1"
		unlock()
		second, _ := c.agent("n2")
		if took := c.wait(second, 5*time.Minute); took < 5*time.Minute {
			t.Errorf("the turn was taken after %s", took)
		}
		again.Pass(c.t.Context())
		c.wantWait(second, 0, 2*time.Second)
	})
}

func TestControlPlaneNodesGoOneAtATime(t *testing.T) {
	inCluster(t, 100, "100%", func(c *cluster) {
		first, _ := c.agent("c1")
		second, _ := c.agent("c2")
		worker, _ := c.agent("n1")
		c.wantWait(first, 0, time.Second)
		c.wantWait(worker, 0, time.Second)
		if took := c.wait(second, time.Minute); took < time.Minute {
			t.Errorf("the second went after %s", took)
		}
	})
}

func TestACrowdUnderTheLimitDoesNotListItself(t *testing.T) {
	const leaving = 500
	inCluster(t, 5000, "25%", func(c *cluster) {
		var all sync.WaitGroup
		for i := range leaving {
			taker, _ := c.agent(fmt.Sprint("n", i))
			all.Go(func() { c.wantWait(taker, 0, time.Second) })
		}
		all.Wait()
		if c.calls > 4*leaving || c.listed > leaving*leaving/10 {
			t.Errorf("%d calls, which listed %d Leases", c.calls, c.listed)
		}
	})
}

func TestWaitingInALargeClusterListsNothingAndOutlastsTheDead(t *testing.T) {
	const limit = mostListed + 1
	inCluster(t, 4*limit, "25%", func(c *cluster) {
		var crashes []func()
		for i := range limit {
			holder, crash := c.agent(fmt.Sprint("n", i))
			c.wantWait(holder, 0, time.Hour)
			crashes = append(crashes, crash)
		}
		waiter, _ := c.agent("waiter")
		if took := c.wait(waiter, time.Minute); took < time.Minute {
			t.Errorf("it got a turn after %s, with all taken", took)
		}
		for _, crash := range crashes {
			crash()
		}
		c.wantWait(waiter, leaseDuration-renewEvery, leaseDuration+10*time.Second)
		defer c.enter()()
		if c.listed > 0 {
			t.Errorf("%d Leases were listed", c.listed)
		}
	})
}

func TestANodeThatGoesDownKeepsItsTurnUntilItIsBack(t *testing.T) {
	inCluster(t, 3, "1", func(c *cluster) {
		ctx := c.t.Context()
		down, crash := c.agent("a")
		c.wantWait(down, 0, time.Second)
		down.Keep(ctx, true)
		crash()
		next, _ := c.agent("b")
		if c.wait(next, time.Hour) < time.Hour {
			c.t.Fatal("the next node has taken the turn")
		}
		if holders, _ := next.Take(ctx, false); len(holders) != 1 || !strings.Contains(holders[0], "nodeagent release a") {
			c.t.Errorf("it waits for %q", holders)
		}
		if kept, _ := Kept(ctx, &c.store, ""); kept["a"] == nil || kept["a"].OwnerReferences[0].Name != "a" {
			c.t.Errorf("want a Lease that goes with its Node, got %v", kept)
		}
		back, _ := c.agent("a")
		if err := back.GiveBack(ctx); err != nil || c.journalOf("a").Record().Turn != "" {
			c.t.Errorf("the turn was not given back: %v", err)
		}
		c.wantWait(next, 0, 2*time.Second)
	})
}

func TestTheShutdownAfterADrainTakesNoSecondTurn(t *testing.T) {
	inCluster(t, 8, "2", func(c *cluster) {
		first, _ := c.agent("a")
		drain, _ := c.agent("b")
		c.wantWait(first, 0, time.Second)
		c.wantWait(drain, 0, time.Second)
		first.Pass(c.t.Context())
		drain.Keep(c.t.Context(), true)
		shutdown, _ := c.agent("b")
		if c.wantWait(shutdown, 0, time.Second); len(c.leases) != 1 {
			c.t.Errorf("the node has %d turns", len(c.leases))
		}
	})
}

func TestForcedDrainsTakeTurnsAroundANodeThatHasLongBeenDown(t *testing.T) {
	inCluster(t, 3, "1", func(c *cluster) {
		down, _ := c.agent("a")
		c.wantWait(down, 0, time.Second)
		down.Keep(c.t.Context(), true)
		waits := func(name string) bool {
			taker, _ := c.agent(name)
			holders, _ := taker.Take(c.t.Context(), true)
			return len(holders) > 0
		}
		if time.Sleep(time.Minute); !waits("b") {
			c.t.Error("it did not wait for a node that may be rebooting")
		}
		if time.Sleep(time.Hour); waits("b") || !waits("d") {
			c.t.Error("want the first to go, and the second to wait for it")
		}
	})
}

func TestOnlyRequestedDrainsWaitForANodeThatIsPoweredOff(t *testing.T) {
	inCluster(t, 3, "1", func(c *cluster) {
		down, _ := c.agent("a")
		c.wantWait(down, 0, time.Second)
		down.Keep(c.t.Context(), false)
		for _, forced := range []bool{false, true} {
			taker, _ := c.agent("b")
			if holders, err := taker.Take(c.t.Context(), forced); err != nil || forced != (len(holders) == 0) {
				c.t.Errorf("forced: %t; it waits for %q, %v", forced, holders, err)
			}
		}
	})
}

func TestATurnThatIsKeptAboveTheLimitCounts(t *testing.T) {
	inCluster(t, 3, "1", func(c *cluster) {
		ctx := c.t.Context()
		for _, name := range []string{"a", "b"} {
			taker, _ := c.agent(name)
			_, _ = taker.Take(ctx, true)
			taker.Keep(ctx, false)
		}
		// The first comes back on a new disk.
		c.journals.Delete("a")
		back, _ := c.agent("a")
		if err := errors.Join(back.FindKept(ctx), back.GiveBack(ctx)); err != nil {
			c.t.Fatal(err)
		}
		next, _ := c.agent("d")
		if holders, _ := next.Take(ctx, false); len(holders) != 1 || !strings.Contains(holders[0], "release b") {
			c.t.Errorf("it waits for %q", holders)
		}
	})
}

func TestNodesThatAreOffDoNotBlockALargeClusterForGood(t *testing.T) {
	const limit = mostListed + 1
	inCluster(t, 4*limit, "25%", func(c *cluster) {
		ctx := c.t.Context()
		for i := range limit {
			down, _ := c.agent(fmt.Sprint("n", i))
			c.wantWait(down, 0, time.Hour-time.Second)
			down.Keep(ctx, false)
		}
		forced, _ := c.agent("forced")
		if holders, err := forced.Take(ctx, true); len(holders) > 0 || err != nil {
			c.t.Errorf("a forced drain waits for %q, %v", holders, err)
		}
		waiter, _ := c.agent("waiter")
		c.wait(waiter, time.Minute)
		back, _ := c.agent("n7")
		if err := back.GiveBack(ctx); err != nil {
			c.t.Fatal(err)
		}
		c.wantWait(waiter, 0, time.Hour-time.Second)
	})
}
