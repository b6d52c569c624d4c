package elb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/kube"

	"golang.org/x/time/rate"

	"github.com/nodeagent/nodeagent/internal/cloud/aws/awsclient"
	"github.com/nodeagent/nodeagent/internal/drain/step"
)

const (
	// scanRate, in calls a second, is what a whole cluster spends while idle.
	scanRate       = 0.8
	scanBurst      = 20
	scanEvery      = 10 * time.Minute
	clusterTimeout = 30 * time.Second

	// The agent that holds this Lease is the scanner. leaseFor outlasts a scan and the rest after it.
	leaseName = "nodeagent-aws"
	leaseFor  = 20 * time.Minute
	// readEvery is the longest that any other agent goes without reading the record.
	readEvery = scanEvery * 4 / 3
)

// learner is the state of Learn, which one goroutine owns.
type learner struct {
	*Provider
	paced  api
	leases *kube.LeaseHolder
	// lease is nil unless this agent is the scanner.
	lease *coordinationv1.Lease
	// retry grows while the agent waits for something that should come soon.
	retry step.Backoff
}

// Learn keeps the provider's hints fresh until ctx ends. The agent that holds a Lease in the
// namespace scans the account, and the others read what it has found.
func (p *Provider) Learn(ctx context.Context, leases kube.LeaseAPI, namespace string) {
	l := &learner{
		Provider: p,
		paced:    api{Client: p.api.Client, pace: rate.NewLimiter(scanRate, scanBurst)},
		leases:   &kube.LeaseHolder{API: leases, Namespace: namespace, Identity: p.api.ID, Duration: leaseFor, MaxAge: leaseFor},
		retry:    step.Backoff{First: 4 * time.Second, Longest: readEvery},
	}
	for {
		rec, wait, err := l.round(ctx)
		if ctx.Err() != nil {
			return
		}
		l.publish(rec, err)
		if !step.Pause(ctx, nil, wait) {
			return
		}
	}
}

// round reads the shared record, and scans if that is this agent's job. It returns the time until the next round.
func (l *learner) round(ctx context.Context) (*record, time.Duration, error) {
	l.ownVPC(ctx)
	noCredentials := l.api.Authenticate(ctx)
	rec, version, err := l.load(ctx)
	sound, since := rec.Complete && rec.Problem == "", age(rec.ScannedAt).Abs()
	switch {
	case noCredentials != nil || err != nil:
		return rec, l.soon(), cmp.Or(noCredentials, err)
	case sound && rec.Scanner != l.api.ID && since < leaseFor:
		// The record shows that a scanner is at work, which spares the API server a read of the Lease.
		l.retry.Reset()
		return rec, awsclient.Jitter(readEvery), nil
	case sound && since < scanEvery/2:
		return rec, scanEvery / 2, nil // The scanner has restarted, and its work is still fresh.
	}
	if err := l.acquire(ctx); err != nil {
		return rec, l.soon(), fmt.Errorf("cannot elect the agent that scans the load balancers: %w", err)
	}
	if l.lease == nil {
		return rec, l.soon(), nil
	}
	wait, err := l.scanAndShare(ctx, rec, version)
	return rec, wait, err
}

func (l *learner) soon() time.Duration { return awsclient.Jitter(l.retry.Next()) }

// load gives an empty record in place of one that cannot be decoded, so that a scan replaces it.
func (l *learner) load(ctx context.Context) (rec *record, version string, err error) {
	ctx, cancel := context.WithTimeout(ctx, clusterTimeout)
	defer cancel()
	data, version, err := l.cluster.Load(ctx)
	if err != nil {
		return l.knownRecord(), "", fmt.Errorf("cannot read the shared record, so a drain may have to scan the account by itself: %w", err)
	}
	rec, err = decode(data)
	if err != nil {
		l.warnOnce("ignoring the shared record of load balancers", err)
	} else if rec.ScannedAt != 0 {
		l.remember(data, rec.Complete)
	}
	return rec, version, nil
}

// acquire renews or takes the Lease. It leaves l.lease nil if another agent has it.
func (l *learner) acquire(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, clusterTimeout)
	defer cancel()
	if l.lease != nil {
		var held bool
		if l.lease, held = l.leases.Renew(ctx, l.lease); held {
			return nil
		}
		l.lease = nil
	}
	meta := metav1.ObjectMeta{Name: leaseName, Labels: map[string]string{"app.kubernetes.io/name": "nodeagent"}}
	switch current, err := l.leases.API.Get(ctx, l.leases.Namespace, leaseName); {
	case apierrors.IsNotFound(err):
	case err != nil:
		return err
	case l.leases.Holds(current) || l.leases.Expired(current):
		meta = current.ObjectMeta
	default:
		return nil
	}
	lease, err := l.leases.Acquire(ctx, meta)
	if err == nil {
		l.lease = lease
		l.log.Info("scanning the load balancers on behalf of the cluster")
	} else if !kube.LostRace(err) {
		return err
	}
	return nil
}

// scanAndShare updates rec, stores it in place of the version, and returns the time until the next scan.
func (l *learner) scanAndShare(ctx context.Context, rec *record, version string) (time.Duration, error) {
	nodes, err := l.nodes(ctx)
	if err != nil {
		return l.soon(), fmt.Errorf("cannot list the nodes to scan their load balancers: %w", err)
	}
	rec.Scanner = l.api.ID
	rec.setNodes(nodes)
	blind := l.scan(ctx, l.paced, rec)
	if ctx.Err() != nil {
		return 0, ctx.Err()
	}
	data := rec.encode()
	l.remember(data, rec.Complete)

	ctx, cancel := context.WithTimeout(ctx, clusterTimeout)
	defer cancel()
	if len(data) > maxStored {
		err = fmt.Errorf("it would take %d KiB, and the limit is %d: set aws.clusterName", len(data)>>10, maxStored>>10)
	} else {
		err = l.cluster.Store(ctx, data, version)
	}
	switch {
	case errors.Is(err, ErrConflict):
		return l.soon(), nil
	case err != nil:
		return scanEvery, fmt.Errorf("cannot share what is known of the load balancers: %w", err)
	case blind:
		// Another node's role may be allowed more. A Lease that cannot be released runs out.
		_ = l.leases.Release(ctx, l.lease)
		l.lease = nil
		return time.Minute + l.soon(), nil
	case !rec.Complete && rec.Problem == "":
		return time.Second, nil
	}
	return scanEvery*9/10 + awsclient.Jitter(scanEvery/5), nil
}

func (l *learner) nodes(ctx context.Context) ([]Node, error) {
	ctx, cancel := context.WithTimeout(ctx, clusterTimeout)
	defer cancel()
	return l.cluster.Nodes(ctx)
}

// publish sets Warnings, and logs what has changed.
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
