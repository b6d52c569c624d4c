package elb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/nodeagent/nodeagent/internal/cloud/aws/awsclient"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

const (
	// scanRate, in calls a second, is what a whole cluster spends while idle.
	scanRate  = 0.8
	scanBurst = 20
	scanEvery = 10 * time.Minute
	// leaseFor outlasts the time between two of the scanner's writes.
	leaseFor       = 20 * time.Minute
	clusterTimeout = 30 * time.Second
	firstRetry     = 4 * time.Second
)

// learner is the state of Learn, which one goroutine owns.
type learner struct {
	*Provider
	paced api
	// retry grows while the agent waits for something that should come soon.
	retry time.Duration
	// stretched is the longest wait that the size of the last record calls for.
	stretched time.Duration
	// listed are the nodes, while this agent scans a cluster that has too many to list each time.
	listed      []Node
	listedUntil time.Time
	alone       loneScan
}

// Learn keeps the provider's hints fresh until ctx ends. The agent that holds the lease in the
// shared record scans the account, and the others read what it has found.
func (p *Provider) Learn(ctx context.Context) {
	l := &learner{Provider: p, paced: api{Client: p.api.Client, pace: rate.NewLimiter(scanRate, scanBurst)}, retry: firstRetry}
	for step.Pause(ctx, nil, l.turn(ctx)) {
	}
}

// turn returns the time until the next one.
func (l *learner) turn(ctx context.Context) time.Duration {
	l.ownVPC(ctx)
	noCredentials := l.api.Authenticate(ctx)
	rec, version, err := l.load(ctx)
	var wait time.Duration
	switch {
	case noCredentials != nil:
		wait, err = l.soon(), noCredentials
	case err != nil:
		rec, wait, err = l.scanAlone(ctx, err), l.soon(), nil
	case rec.leasedToOther(l.api.ID) && rec.Complete && rec.Problem == "":
		l.retry, wait = firstRetry, l.follow(scanEvery*4/3)
	case rec.leasedToOther(l.api.ID):
		wait = l.follow(l.nextRetry())
	case rec.Scanner == l.api.ID && rec.Complete && rec.Problem == "" && age(rec.ScannedAt).Abs() < scanEvery/2:
		wait = scanEvery / 2 // The scanner has restarted, and its work is still fresh.
	default:
		rec, wait, err = l.lead(ctx, rec, version)
	}
	if ctx.Err() == nil {
		l.publish(rec, err)
	}
	return wait
}

func (l *learner) soon() time.Duration { return awsclient.Jitter(l.nextRetry()) }

func (l *learner) nextRetry() time.Duration {
	wait := l.retry
	l.retry = min(3*l.retry, scanEvery*4/3)
	return wait
}

// follow returns how long to leave the record to another scanner: up to wait, or longer if it is large.
func (l *learner) follow(wait time.Duration) time.Duration {
	l.listed, l.listedUntil = nil, time.Time{}
	if l.stretched > scanEvery*4/3 {
		l.setReadSeldom(true)
	}
	return awsclient.Jitter(max(wait, l.stretched))
}

// leasedToOther does not believe a lease that is longer than any agent takes.
func (r *record) leasedToOther(self string) bool {
	left := -age(r.LeaseUntil)
	return r.Scanner != self && left > 0 && left < 2*leaseFor
}

// load gives an empty record in place of one that cannot be read, so that a scan replaces it.
func (l *learner) load(ctx context.Context) (rec *record, version string, err error) {
	ctx, cancel := context.WithTimeout(ctx, clusterTimeout)
	defer cancel()
	data, version, err := l.cluster.Load(ctx)
	if err != nil {
		return l.recall(), "", err
	}
	rec, err = decode(data)
	if err != nil {
		l.warnOnce("ignoring the shared record of load balancers", err)
	} else if rec.ScannedAt != 0 && l.renew(data, rec.Complete) {
		l.setReadSeldom(false)
	}
	l.stretched = readEvery(len(data), len(rec.Nodes)) * 4 / 3
	return rec, version, nil
}

func (l *learner) store(ctx context.Context, data []byte, version string) error {
	if len(data) > maxStored {
		return fmt.Errorf("it would take %d KiB, and the limit is %d: set aws.clusterName", len(data)>>10, maxStored>>10)
	}
	ctx, cancel := context.WithTimeout(ctx, clusterTimeout)
	defer cancel()
	return l.cluster.Store(ctx, data, version)
}

// lead takes the lease if it must, scans, and shares the result.
func (l *learner) lead(ctx context.Context, rec *record, version string) (*record, time.Duration, error) {
	takesLease := rec.Scanner != l.api.ID || -age(rec.LeaseUntil) < 2*scanFor
	if takesLease {
		rec.Scanner, rec.LeaseUntil = l.api.ID, time.Now().Add(leaseFor).Unix()
		if err := l.store(ctx, rec.encode(), version); errors.Is(err, ErrConflict) {
			return rec, l.soon(), nil
		} else if err != nil {
			return l.scanAlone(ctx, err), l.soon(), nil
		}
		l.log.Info("scanning the load balancers on behalf of the cluster")
	}
	reusesList := time.Now().Before(l.listedUntil)
	if !reusesList {
		nodes, err := l.nodes(ctx)
		if err != nil {
			return rec, l.soon(), fmt.Errorf("cannot list the nodes to scan their load balancers: %w", err)
		}
		l.listed, l.listedUntil = nodes, time.Now().Add(listLasts(len(nodes)))
	}
	rec.setNodes(l.listed)
	strangers, wasComplete := rec.strangers(), rec.Complete
	blind := l.scan(ctx, l.paced, rec)
	if ctx.Err() != nil {
		return rec, 0, ctx.Err()
	}
	if reusesList && wasComplete {
		l.doubtNewStrangers(rec, strangers)
	}
	wait, lease := scanEvery*9/10+awsclient.Jitter(scanEvery/5), leaseFor
	switch {
	case blind: // Another node's role may be allowed more.
		wait, lease = time.Minute+l.soon(), time.Minute
	case !rec.Complete && rec.Problem == "":
		wait = time.Second
	}
	rec.LeaseUntil = time.Now().Add(lease).Unix()
	data := rec.encode()
	var err error
	latest := rec
	if takesLease { // That write has changed the version.
		latest, version, err = l.load(ctx)
	}
	l.remember(data, rec.Complete)
	if err == nil && !latest.leasedToOther(l.api.ID) {
		err = l.store(ctx, data, version)
	}
	if err != nil && !errors.Is(err, ErrConflict) {
		return rec, scanEvery, fmt.Errorf("cannot share what is known of the load balancers: %w", err)
	}
	return rec, wait, nil
}

// doubtNewStrangers has such a group read again with a new list, as it may be that of a new pool of nodes.
func (l *learner) doubtNewStrangers(rec *record, before map[string]*group) {
	for id, g := range rec.strangers() {
		if before[id] == nil && !l.foreign(g) && !l.ours(g) {
			g.ReadAt, l.listedUntil = 0, time.Time{}
		}
	}
}

func (l *learner) nodes(ctx context.Context) ([]Node, error) {
	ctx, cancel := context.WithTimeout(ctx, clusterTimeout)
	defer cancel()
	return l.cluster.Nodes(ctx)
}

// publish sets Warnings and Problem, and logs what has changed.
func (l *learner) publish(rec *record, problem error) {
	if problem == nil && rec.Problem != "" {
		problem = fmt.Errorf("%.600s", strings.Join(strings.Fields(rec.Problem), " "))
	}
	warnings := l.warningsIn(rec)
	l.mu.Lock()
	oldWarnings, oldProblem := l.warnings, l.problem
	l.warnings, l.problem = warnings, problem
	l.mu.Unlock()

	for _, warning := range warnings {
		if !slices.Contains(oldWarnings, warning) {
			l.log.Warn(warning)
		}
	}
	switch {
	case problem == nil && oldProblem != nil:
		l.log.Info("the load balancers can be read again")
	case problem != nil && (oldProblem == nil || oldProblem.Error() != problem.Error()):
		l.log.Warn("cannot learn all of the load balancers", "err", problem, "scanner", cmp.Or(rec.Scanner, l.api.ID))
	}
}
