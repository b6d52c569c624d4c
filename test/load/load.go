// Package load plays the clients of test/backend. They never retry, so every request that is lost is seen.
package load

import (
	"cmp"
	"slices"
	"sync"
	"time"
)

// Options describe the load. Only Addr is required.
type Options struct {
	Addr      string        // host:port
	Path      string        // default /
	Rate      float64       // requests a second; default 100
	KeepAlive bool          // reuse connections; otherwise each request opens one
	MaxAge    time.Duration // with KeepAlive, reuse no connection older than this; default no limit
	SlowEvery int           // one request in this many is slow; default 10, negative for none
	SlowFor   time.Duration // how long the backend takes over a slow request; default 2 s
	Timeout   time.Duration // for a whole request, with connecting; default 3 s more than SlowFor
	Download  bool          // a slow answer arrives bit by bit; otherwise all of it comes at the end
	Probe     bool          // it asks whether something serves yet, so a failure is no Loss
}

// A Generator starts requests on a fixed schedule, whatever becomes of the earlier ones.
type Generator struct {
	opts    Options
	pool    pool
	stop    func()
	running sync.WaitGroup

	mu       sync.Mutex
	counts   Counts
	requests []Request
}

// Counts show progress. Sent includes the requests in flight.
type Counts struct{ Sent, OK, Failed int }

// Start sends the first request at once, and goes on until Stop.
func Start(opts Options) *Generator {
	if opts.Rate < 0 {
		panic("load: Rate must not be negative")
	}
	opts.Rate = cmp.Or(opts.Rate, 100)
	opts.SlowEvery = cmp.Or(opts.SlowEvery, 10)
	opts.SlowFor = cmp.Or(opts.SlowFor, 2*time.Second)
	opts.Timeout = cmp.Or(opts.Timeout, opts.SlowFor+3*time.Second)
	stopped := make(chan struct{})
	g := &Generator{opts: opts, pool: pool{maxAge: opts.MaxAge}, stop: sync.OnceFunc(func() { close(stopped) })}
	g.running.Go(func() { g.schedule(stopped) })
	return g
}

// Counts returns the numbers so far.
func (g *Generator) Counts() Counts {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.counts
}

// Stop waits for the requests in flight. It may be called again, as from t.Cleanup.
func (g *Generator) Stop() Result {
	g.stop()
	g.running.Wait()
	g.pool.close()
	return newResult(slices.Clone(g.requests))
}

// schedule counts from the start, so that a late wake-up drops no request.
func (g *Generator) schedule(stopped <-chan struct{}) {
	start := time.Now()
	for sent := 1; ; sent++ {
		g.mu.Lock()
		g.counts.Sent = sent
		g.mu.Unlock()
		g.running.Go(func() { g.record(g.send(isSlow(sent-1, g.opts.SlowEvery))) })
		next := start.Add(time.Duration(float64(sent) / g.opts.Rate * float64(time.Second)))
		select {
		case <-stopped:
			return
		case <-time.After(time.Until(next)):
		}
	}
}

func (g *Generator) send(slow bool) Request {
	r := Request{Start: time.Now(), Slow: slow}
	r.Err = g.exchange(&r)
	r.End, r.Cause = time.Now(), causeOf(r.Err)
	return r
}

func (g *Generator) exchange(r *Request) (err error) {
	deadline := r.Start.Add(g.opts.Timeout)
	c := g.pool.take()
	if r.Reused = c != nil; !r.Reused {
		if c, err = dial(g.opts.Addr, deadline); err != nil {
			return err
		}
	}
	path := cmp.Or(g.opts.Path, "/")
	if r.Slow && g.opts.Download {
		path = "/stream?for=" + g.opts.SlowFor.String()
	} else if r.Slow {
		path += "?sleep=" + g.opts.SlowFor.String()
	}
	answer, err := c.get(path, g.opts.KeepAlive, deadline)
	r.Status, r.Pod, r.Node, r.Peer = answer.status, answer.pod, answer.node, answer.peer
	if err == nil && g.opts.KeepAlive && !answer.last {
		g.pool.put(c)
	} else {
		c.Close()
	}
	return err
}

func (g *Generator) record(r Request) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.requests = append(g.requests, r)
	if r.OK() {
		g.counts.OK++
		return
	}
	g.counts.Failed++
	if !g.opts.Probe {
		Report(Loss{g.opts.Addr, r.Start, r.End, r.Cause})
	}
}

// isSlow moves one place on in each round. At a fixed place, round robin would send every slow
// request to the same one of two nodes.
func isSlow(request, every int) bool { return every > 0 && request%every == request/every%every }
