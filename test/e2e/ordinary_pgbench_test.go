//go:build lab

package e2e

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/test/load"
)

const (
	// With this many, the chance that none is connected to the leaving node's server is 1 in 65,536.
	keptSessions = 16
	// keptFor is how long the kept sessions go on once that server has left its Service, however late that is.
	// It is inside the pods' grace period and the agent's stream grace, so no abort is inevitable.
	keptFor = 24 * time.Second
)

// A database is the clients of one Service: some keep their sessions, and some open one for each transaction.
type database struct{ kept, brief *pgbench }

// A pgbench is one run of that program. It never retries, and a client stops at its first abort.
type pgbench struct {
	*ordinaryCluster
	pidFile string
	ended   chan struct{}
	// These are set before ended is closed.
	output  string
	endedAt time.Time
}

var (
	pgbenchCommitted = regexp.MustCompile(`number of transactions actually processed: (\d+)`)
	pgbenchAborted   = regexp.MustCompile(`client \d+ (?:script \d+ )?aborted`)
)

func (c *ordinaryCluster) startDatabaseClients(service string) database {
	c.t.Helper()
	host := c.Kubectl("get", "service", service, "-o", "jsonpath={.spec.clusterIP}")
	c.shell("deployment/pgbench", fmt.Sprintf("psql -h %s -c 'SELECT FROM entries'", host))
	d := database{
		kept:  c.startPgbench(host, "kept", fmt.Sprint("--client=", keptSessions)),
		brief: c.startPgbench(host, "brief", "--client=4 --connect --rate=10"),
	}
	ctx := c.t.Context()
	go func() {
		for ctx.Err() == nil && !c.hasLeftService(ctx, service) {
			time.Sleep(200 * time.Millisecond)
		}
		select {
		case <-time.After(keptFor):
			d.kept.end()
		case <-ctx.Done():
		}
	}()
	return d
}

// hasLeftService reports whether a Service is known to have no ready endpoint on the leaving node.
func (c *ordinaryCluster) hasLeftService(ctx context.Context, service string) bool {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	list, err := c.Clientset.DiscoveryV1().EndpointSlices("default").List(ctx,
		metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service})
	return err == nil && !slices.ContainsFunc(list.Items, func(slice discoveryv1.EndpointSlice) bool {
		return slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool {
			return *e.NodeName == c.leaving.Name && *e.Conditions.Ready
		})
	})
}

func (c *ordinaryCluster) startPgbench(host, name, flags string) *pgbench {
	p := &pgbench{ordinaryCluster: c, pidFile: "/tmp/" + host + "-" + name, ended: make(chan struct{})}
	// The timeouts end a client whose server has gone silent.
	script := fmt.Sprintf("echo $$ >%s; exec pgbench --no-vacuum --file=/scripts/transaction.sql --time=280 %s "+
		"'host=%s application_name=%s connect_timeout=5 tcp_user_timeout=10000 keepalives_idle=5' 2>&1",
		p.pidFile, flags, host, name)
	go func() {
		defer close(p.ended)
		began := time.Now()
		var err error
		if p.output, err = c.TryKubectl("exec", "deployment/pgbench", "--", "sh", "-c", script); err != nil {
			p.output += err.Error() // an abort is an error too
		}
		p.endedAt = time.Now()
		for _, abort := range pgbenchAborted.FindAllString(p.output, -1) {
			load.Report(load.Loss{Addr: host, Start: began, End: time.Now(), Cause: load.Cause(abort)})
		}
	}()
	return p
}

// end tells pgbench that its time is up, so each client finishes its transaction and disconnects.
func (p *pgbench) end() {
	for {
		select {
		case <-p.ended:
			return
		default:
		}
		// This fails if every client has aborted meanwhile.
		_, _ = p.TryKubectl("exec", "deployment/pgbench", "--", "sh", "-c", "kill -ALRM $(cat "+p.pidFile+")")
		select {
		case <-p.ended:
		case <-time.After(2 * time.Second):
		}
	}
}

// stop ends the run, and counts its transactions.
func (p *pgbench) stop() (committed, aborted int) {
	p.t.Helper()
	p.end()
	found := pgbenchCommitted.FindStringSubmatch(p.output)
	if found == nil {
		p.t.Fatalf("pgbench gave no result:\n%s", p.output)
	}
	return p.number(found[1]), len(pgbenchAborted.FindAllString(p.output, -1))
}

// awaitSessions waits until all of pgbench's kept connections are open, and checks that the leaving node has some.
func (c *ordinaryCluster) awaitSessions(service string) {
	c.t.Helper()
	const query = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'kept'"
	c.eventually(time.Minute, "pgbench's sessions with "+service, func() error {
		byNode, all := c.countByNode(service, query)
		return unless(all == keptSessions && byNode[c.leaving.Name] > 0, "the nodes have %v", byNode)
	})
}

// countByNode asks each server of a workload for a number.
func (c *ordinaryCluster) countByNode(app, query string) (byNode map[string]int, all int) {
	c.t.Helper()
	byNode = map[string]int{}
	for _, pod := range c.livePods(app) {
		count := c.number(c.shell(pod.Name, fmt.Sprintf("psql --no-align --tuples-only -c %q", query)))
		byNode[pod.Spec.NodeName] += count
		all += count
	}
	return byNode, all
}

func (c *ordinaryCluster) number(text string) int {
	c.t.Helper()
	n, err := strconv.Atoi(text)
	if err != nil {
		c.t.Fatal(err)
	}
	return n
}
