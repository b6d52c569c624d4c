package elb

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"

	"github.com/nodeagent/nodeagent/internal/cloud/aws/awsclient"
	"github.com/nodeagent/nodeagent/internal/drain/journal"
	"github.com/nodeagent/nodeagent/internal/drain/step"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/test/awsfake"
)

const nodePort = 30080

// fleet is a cluster whose nodes are all in the same groups. Only some have an agent.
type fleet struct {
	*world
	instances []*awsfake.Instance
	groups    []*awsfake.TargetGroup
	agents    []*Provider
}

// newFleet adds 99 groups of strangers for each of the cluster's.
func (w *world) newFleet(nodes, agents, groups int) *fleet {
	f := &fleet{world: w}
	for range groups {
		w.addStrangers(99)
		f.groups = append(f.groups, w.addGroup(groupOptions{}))
	}
	for range nodes {
		f.join()
	}
	for _, node := range f.instances[:agents] {
		f.agents = append(f.agents, w.agent(node))
	}
	return f
}

// join gives the node a random ID, as one that counts up would compress too well.
func (f *fleet) join() *awsfake.Instance {
	zone := "us-east-1" + string(rune('a'+len(f.instances)%3))
	node := f.cloud.AddInstance(awsfake.InstanceOptions{ID: fmt.Sprintf("i-0%016x", rand.Uint64()), Zone: zone})
	for _, g := range f.groups {
		g.Seed(node.Target(nodePort))
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.instances, f.nodes = append(f.instances, node), append(f.nodes, Node{InstanceID: node.ID, Zone: zone})
	return node
}

// departure is one drain's steps check, label and deregister. It is also its label.
type departure struct {
	mu        sync.Mutex
	labeledAt time.Time
	// answer is the last of deregister.
	answer step.Answer
}

func (d *departure) Include(context.Context) error { return nil }

func (d *departure) Exclude(context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.labeledAt = time.Now()
	return nil
}

func (d *departure) labeled() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return !d.labeledAt.IsZero()
}

func (d *departure) run(w *world, p *Provider, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(w.Context(), timeout)
	defer cancel()
	var wake step.Signal
	log := slog.New(slog.DiscardHandler)
	set := lbderegister.NewSet(ctx, lbderegister.Options{
		Providers: func(context.Context) ([]lbderegister.Provider, error) { return []lbderegister.Provider{p}, nil },
		Subject:   func(context.Context) (lbderegister.Subject, error) { return w.subject, nil },
		Label:     d, Journal: journal.InMemory(), Notes: &step.Notes{Log: log}, Log: log, Changed: wake.Wake,
	})
	deadlines := step.Deadlines{Start: time.Now(), Deadline: time.Now().Add(timeout)}
	capacity := lbderegister.PeerCapacity{}
	await := func(do func(step.Deadlines, lbderegister.PeerCapacity) step.Answer) step.Answer {
		for {
			woken := wake.Next()
			if answer := do(deadlines, capacity); !answer.IsWaiting() || !step.Pause(ctx, woken, time.Second) {
				return answer
			}
		}
	}
	await(set.Check)
	set.SetLabel(ctx, deadlines)
	d.answer = await(set.Deregister)
}

// leave drains every agent's node at once. With a controller, that also removes the labeled nodes.
func (f *fleet) leave(timeout time.Duration, controller *awsclient.Client) []*departure {
	departures := make([]*departure, len(f.agents))
	var all sync.WaitGroup
	for i, p := range f.agents {
		departures[i] = &departure{}
		all.Go(func() { departures[i].run(f.world, p, timeout) })
	}
	if controller != nil {
		for _, g := range f.groups {
			all.Go(func() { f.followLabel(controller, g, departures) })
		}
	}
	all.Wait()
	return departures
}

// followLabel imitates a controller that shares the account's rate. Every 5 s it reads the group, and
// removes the nodes that have been labeled, 200 to a call. It tries a throttled call again within 2 s.
func (f *fleet) followLabel(controller *awsclient.Client, g *awsfake.TargetGroup, departures []*departure) {
	ctx, cancel := context.WithTimeout(awsclient.Urgent(f.Context()), time.Hour)
	defer cancel()
	removed := map[int]bool{}
	for len(removed) < len(departures) && step.Pause(ctx, nil, 5*time.Second) {
		var targets []lbderegister.Target
		for i, d := range departures {
			if d.labeled() && !removed[i] {
				removed[i], targets = true, append(targets, lbderegister.Target{ID: f.instances[i].ID, Port: nodePort})
			}
		}
		if len(targets) == 0 {
			continue
		}
		// It names one target, to keep the bytes that are counted the agents' own.
		read := &elbv2.DescribeTargetHealthInput{TargetGroupArn: &g.ARN, Targets: toDescriptions(targets[:1])}
		if _, err := awsclient.Call(ctx, controller, g.ARN, controller.ELB.DescribeTargetHealth, read); err != nil {
			f.Error(err)
		}
		for batch := range slices.Chunk(targets, 200) {
			remove := &elbv2.DeregisterTargetsInput{TargetGroupArn: &g.ARN, Targets: toDescriptions(batch)}
			if _, err := awsclient.Call(ctx, controller, g.ARN, controller.ELB.DeregisterTargets, remove); err != nil {
				f.Error(err)
			}
		}
	}
}

// timesOut says when each node that is out of all the groups left its last, in order, and counts the removals.
func (f *fleet) timesOut(start time.Time, within time.Duration) (times []time.Duration, removals int) {
	left := map[string]map[string]bool{}
	for _, call := range f.cloud.Calls("*:DeregisterTargets") {
		for n := 1; call.Error == "" && call.Time.Sub(start) <= within; n++ {
			id := call.Params.Get(fmt.Sprintf("Targets.member.%d.Id", n))
			if id == "" {
				break
			}
			if left[id] == nil {
				left[id] = map[string]bool{}
			}
			if left[id][call.Resource] {
				continue
			}
			left[id][call.Resource], removals = true, removals+1
			if len(left[id]) == len(f.groups) {
				times = append(times, call.Time.Sub(start))
			}
		}
	}
	return times, removals
}

// reader is the cluster as the agents see it that only read the record, with a count of their own.
type reader struct {
	*world
	cost *cost
}

func (r reader) Load(context.Context) ([]byte, string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cost.kubeRequests++
	r.cost.recordBytes += len(r.data)
	return r.data, fmt.Sprint(r.version), r.recordErr
}

// idle lets the first agent scan and the others read, and returns what each side spent after its start.
func (f *fleet) idle(d time.Duration) (scanner, readers cost) {
	ctx, cancel := context.WithCancel(f.Context())
	var all sync.WaitGroup
	defer all.Wait()
	defer cancel()
	all.Go(func() { f.agents[0].Learn(ctx, f.leases, "kube-system") })
	time.Sleep(5 * time.Minute)
	spent := &cost{}
	for _, p := range f.agents[1:] {
		p.cluster = reader{f.world, spent}
		all.Go(func() { p.Learn(ctx, f.leases, "kube-system") })
	}
	time.Sleep(time.Second)
	f.cloud.ClearRecords()
	f.mu.Lock()
	f.cost, *spent = cost{}, cost{}
	f.mu.Unlock()
	time.Sleep(d)
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.cost, *spent
}
