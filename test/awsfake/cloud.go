// Package awsfake stands in for AWS behind the real SDK: ELBv2, Classic Load Balancers, Auto
// Scaling, STS, Pod Identity and IMDSv2, on one HTTP server and as unkind as the real services.
//
//	cloud := awsfake.Start(t, awsfake.Options{})
//	node := cloud.AddInstance(awsfake.InstanceOptions{})
//	group := cloud.AddTargetGroup(awsfake.TargetGroupOptions{Port: 30080, Lag: 10 * time.Second})
//	group.Seed(node.Target(30080))
//	client := elasticloadbalancingv2.NewFromConfig(node.Config())
//
// A balancer with Traffic set steers a real HAProxy; one without exists only in the API and is cheap.
// New makes a cloud without sockets, for testing/synctest. All methods are safe for concurrent use.
package awsfake

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"testing"
	"time"

	"golang.org/x/time/rate"
)

// Account is the account of everything that names no other.
const Account = "111122223333"

// DefaultVPC is the VPC of everything that names no other.
const DefaultVPC = "vpc-0a1b2c3d4e5f60718"

// Options describe a Cloud. The zero value is a permissive one on loopback.
type Options struct {
	Host           string        // address that every server listens on; default 127.0.0.1
	Region         string        // default us-east-1
	Throttle       Throttle      // default: none
	Policy         string        // see SetPolicy
	MaxPage        int           // caps every page, whatever size was asked for
	CredentialLife time.Duration // of temporary credentials; default 1 h
}

// Cloud is one region of AWS. It ends with the test.
type Cloud struct {
	t       testing.TB
	options Options
	url     string
	offline bool
	done    chan struct{}
	pending sync.WaitGroup // callbacks

	mu            sync.Mutex
	closed        bool
	serial        int
	servers       []*http.Server
	instances     map[string]*Instance
	instanceAt    map[netip.Addr]*Instance
	groups        []*TargetGroup
	groupByARN    map[string]*TargetGroup
	balancers     []*LoadBalancer
	classics      []*Classic
	scalingGroups []*ASG
	credentials   map[string]*credential
	buckets       map[string]*rate.Limiter
	policy        *policy
	faults        []*fault
	calls         []Call
	metadataLog   []MetadataRequest
}

// Start runs a Cloud on a free port.
func Start(t testing.TB, o Options) *Cloud {
	t.Helper()
	c := New(t, o)
	c.offline = false
	c.url = c.listen(c.Handler())
	return c
}

// New makes a Cloud that opens no socket and so works in a synctest bubble.
// Reach it through Instance.Config, HTTPClient or Handler.
func New(t testing.TB, o Options) *Cloud {
	t.Helper()
	o.Host = cmp.Or(o.Host, "127.0.0.1")
	o.Region = cmp.Or(o.Region, "us-east-1")
	o.CredentialLife = cmp.Or(o.CredentialLife, time.Hour)
	c := &Cloud{
		t: t, options: o, url: "http://aws.invalid", offline: true, done: make(chan struct{}),
		instances: map[string]*Instance{}, instanceAt: map[netip.Addr]*Instance{},
		groupByARN: map[string]*TargetGroup{}, credentials: map[string]*credential{}, buckets: map[string]*rate.Limiter{},
	}
	t.Cleanup(c.close)
	c.SetPolicy(o.Policy)
	return c
}

// URL is the endpoint of every service. As a metadata endpoint it tells instances apart by source address.
func (c *Cloud) URL() string { return c.url }

// Region is the cloud's region.
func (c *Cloud) Region() string { return c.options.Region }

// Handler serves everything that URL does.
func (c *Cloud) Handler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/":
			c.serveQuery(w, r)
		case podIdentityPath:
			c.servePodIdentity(w, r)
		default:
			c.serveMetadata(w, r, c.sender(r))
		}
	})
}

func (c *Cloud) listen(h http.Handler) (url string) {
	l, err := net.Listen("tcp", net.JoinHostPort(c.options.Host, "0"))
	if err != nil {
		c.t.Fatalf("awsfake: %v", err)
	}
	server := &http.Server{Handler: h, ReadHeaderTimeout: time.Minute}
	c.servers = append(c.servers, server)
	go func() { _ = server.Serve(l) }()
	return "http://" + l.Addr().String()
}

func (c *Cloud) close() {
	c.mu.Lock()
	c.closed = true
	servers := c.servers
	c.mu.Unlock()
	close(c.done)
	for _, s := range servers {
		s.Close()
	}
	c.pending.Wait()
}

// lock is used as "defer c.lock()()". One mutex guards the cloud and all that is in it.
func (c *Cloud) lock() (unlock func()) {
	c.mu.Lock()
	return c.mu.Unlock
}

// after runs f under the lock once d has passed, and at once if d is not positive. The caller holds the lock.
func (c *Cloud) after(d time.Duration, f func()) {
	if d <= 0 {
		f()
		return
	}
	time.AfterFunc(d, func() {
		defer c.lock()()
		if !c.closed {
			f()
		}
	})
}

// callBack runs a test's function outside the lock, so that it may block or use the cloud.
func (c *Cloud) callBack(f func()) {
	if f != nil && !c.closed {
		c.pending.Go(f)
	}
}

func (c *Cloud) next() int {
	c.serial++
	return c.serial
}

func (c *Cloud) arn(service, account, resource string) string {
	return fmt.Sprintf("arn:aws:%s:%s:%s:%s", service, c.options.Region, account, resource)
}
