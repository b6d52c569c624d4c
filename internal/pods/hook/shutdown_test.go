package hook

import (
	"testing"
	"time"
)

func TestKubeletsShutdownWaitsForTheDrain(t *testing.T) {
	begin := func(w *world, names ...string) (answers []<-chan answer) {
		w.with(func() { w.shuttingDown = true })
		for _, name := range names {
			w.run(name, busyGap, forEver, 0)
			answers = append(answers, w.askFor(w.inject(name)))
		}
		return answers
	}
	inWorld(t, "to evict a pod, or to end", func(w *world) {
		answers := begin(w, "moves", "stays")
		time.Sleep(20 * second)
		w.remove("moves", 30*second)
		time.Sleep(20 * second)
		w.with(func() { w.drained = true })
		w.want(answers[0], 20*second, "a drain has waited")
		w.want(answers[1], 40*second, "the drain has ended")
	})
	inWorld(t, "and with its last pod for the node's traffic", func(w *world) {
		answers := begin(w, "first", "last")
		for _, name := range []string{"first", "last"} {
			time.Sleep(10 * second)
			w.remove(name, 30*second)
		}
		time.Sleep(10 * second)
		w.with(func() { w.trafficGone = true })
		w.want(answers[0], 10*second, "")
		w.want(answers[1], 30*second, "")
	})
	inWorld(t, "but not past its period", func(w *world) { w.want(begin(w, "a")[0], 90*second, "kubelet's period") })
	inWorld(t, "nor for a pod with no clients", func(w *world) {
		w.with(func() { w.services = nil })
		w.want(begin(w, "a")[0], 0, "no clients")
	})
	inWorld(t, "even if the agent hears of it after the call", func(w *world) {
		w.run("a", busyGap, forEver, 0)
		a := w.askFor(w.inject("a"))
		time.Sleep(second / 2)
		w.with(func() { w.shuttingDown = true })
		w.want(a, 90*second, "kubelet's period")
	})
}
