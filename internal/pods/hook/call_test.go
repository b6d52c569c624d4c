package hook

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"
)

func TestARequestStandsForEveryPodThatItMayBeFrom(t *testing.T) {
	inWorld(t, "two at once wait for the slower", func(w *world) {
		w.run("quick", busyGap, 0, 0)
		w.run("slow", busyGap, 40*second, 0)
		quick, slow := w.stop("quick", time.Hour), w.stop("slow", time.Hour)
		w.want(quick, 45*second, "")
		w.want(slow, 45*second, "")
	})
	inWorld(t, "one after the other are told apart", func(w *world) {
		w.run("slow", busyGap, 90*second, 0)
		w.run("quick", busyGap, forEver, 0)
		slow := w.stop("slow", time.Hour)
		time.Sleep(3 * second)
		w.want(w.stop("quick", 30*second), 25*second, "grace period")
		w.want(slow, 95*second, "its traffic has gone")
	})
	inWorld(t, "a stalled watch is not trusted", func(w *world) {
		w.run("first", busyGap, 0, 0)
		w.run("unseen", busyGap, 40*second, 0)
		first := w.stop("first", time.Hour)
		time.Sleep(2 * second)
		w.with(func() { w.stalled = true })
		w.want(w.stop("unseen", time.Hour), 43*second, "its traffic has gone")
		w.want(first, 5*second, "")
	})
	inWorld(t, "a restart is not held", func(w *world) {
		w.run("a", busyGap, forEver, 0)
		w.want(w.ask(), second, "no pod with this hook is terminating")
	})
	inWorld(t, "a restart does not take a terminating pod's place", func(w *world) {
		w.run("a", busyGap, 40*second, 0)
		w.remove("a", time.Hour)
		w.ask()
		time.Sleep(3 * second)
		w.want(w.ask(), 42*second, "its traffic has gone")
	})
	inWorld(t, "with nothing to go by it waits by the clock", func(w *world) {
		w.run("a", busyGap, forEver, 0)
		w.with(func() { w.stalled, w.noAPI = true, true })
		w.want(w.stop("a", 30*second), 25*second, "cannot be read")
	})
}

func TestNoPodIsReleasedEarlyOrLateInRandomRollouts(t *testing.T) {
	for seed := range uint64(60) {
		inWorld(t, fmt.Sprint("seed ", seed), func(w *world) {
			const grace = time.Minute
			random := rand.New(rand.NewPCG(seed, 0))
			upTo := func(limit time.Duration) time.Duration { return time.Duration(random.Int64N(int64(limit))) }
			var all sync.WaitGroup
			for i := range 8 {
				// The watch trails kubelet by any time, or leads it.
				name, start, lasting, delay := fmt.Sprint(i), upTo(15*second), upTo(70*second), upTo(1500*time.Millisecond)
				watchFirst := random.IntN(2) == 0
				w.run(name, busyGap, start+lasting, 0)
				all.Go(func() {
					time.Sleep(start)
					began := time.Now()
					if watchFirst {
						w.remove(name, grace)
						time.Sleep(delay)
					} else {
						w.with(func() { w.stalled = true })
						w.remove(name, grace)
						time.AfterFunc(4*delay, func() { w.with(w.copyPods) })
					}
					<-w.ask()
					if took := time.Since(began); took < min(lasting, grace-7*second) || took > grace-second {
						w.t.Errorf("pod %s, with traffic for %s, was released after %s", name, lasting, took)
					}
				})
			}
			all.Wait()
		})
	}
}

func TestNothingPilesUpAndIdlingIsFree(t *testing.T) {
	inWorld(t, "through overlapping rollouts", func(w *world) {
		var all sync.WaitGroup
		for i := range 2*podsPerReader + 1 {
			name := fmt.Sprint(i)
			w.run(name, busyGap, 0, 0)
			answered := w.stop(name, time.Minute)
			all.Go(func() {
				w.want(answered, 5*second, "its traffic has gone")
				w.edit(name, nil)
			})
			time.Sleep(3 * second)
		}
		all.Wait()
		time.Sleep(second)
		var work int
		w.with(func() { work = w.reads + w.apiCalls })
		w.run("stays", busyGap, forEver, 0)
		time.Sleep(time.Hour)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.with(func() {
			if more := w.reads + w.apiCalls - work; more > 0 || w.watchers != 3 || len(w.leavers)+len(w.calls) > 0 {
				w.t.Errorf("got %d calls while idle, %d watchers in all, and %d pods and %d requests kept", more, w.watchers, len(w.leavers), len(w.calls))
			}
		})
	})
}

func TestOnlyAHookThatWasCalledVouchesForItsPod(t *testing.T) {
	inWorld(t, "of two that terminate", func(w *world) {
		w.run("called", 0, 0, 0)
		w.run("not", 0, 0, 0)
		target := w.inject("called")
		w.inject("not")
		w.remove("not", time.Hour)
		w.remove("called", time.Hour)
		w.want(w.askFor(target), second, "no traffic")
		time.Sleep(time.Minute)
		if !w.Verdicts.Of("called").Drained || w.Verdicts.Of("not").Read {
			w.t.Errorf("got %+v and %+v", w.Verdicts.Of("called"), w.Verdicts.Of("not"))
		}
	})
}

func TestAFailedProbeIsHardlyHeldWithoutTheAPIServer(t *testing.T) {
	inWorld(t, "by the policy's hook", func(w *world) {
		w.run("a", busyGap, forEver, 0)
		target := w.inject("a")
		w.with(func() { w.noAPI = true })
		w.want(w.askFor(target), injectedBlindWait, "cannot be read")
	})
}
