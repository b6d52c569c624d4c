//go:build lab

package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeagent/nodeagent/test/awsfake"
	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

// benchDelay is the deregistration delay. AWS's default is 300 s, which would only add to one way's time.
const benchDelay = 90 * time.Second

// way is one way to take a node away. Each ends in systemctl poweroff.
type way struct {
	name    string
	agent   bool
	kubelet string
	before  func(s *stage, group *awsfake.TargetGroup, target awsfake.Target)
}

var ways = []way{
	{name: "bare"},
	{name: "kubelet", kubelet: "shutdownGracePeriod: 30s\nshutdownGracePeriodCriticalPods: 10s"},
	{name: "label-drain", before: func(s *stage, _ *awsfake.TargetGroup, _ awsfake.Target) {
		s.Kubectl("label", "node", "n1", corev1.LabelNodeExcludeBalancers+"=true")
		s.Kubectl("drain", "n1", "--ignore-daemonsets")
	}},
	{name: "wait-drain", before: func(s *stage, group *awsfake.TargetGroup, target awsfake.Target) {
		s.Kubectl("label", "node", "n1", corev1.LabelNodeExcludeBalancers+"=true") // or the controller registers it again
		group.Deregister(target)
		s.eventually(2*benchDelay, "the delay to end", func() error { return unless(group.Health(target) != awsfake.Draining, "it is draining") })
		s.Kubectl("drain", "n1", "--ignore-daemonsets")
	}},
	{name: "nodeagent", agent: true},
}

// BenchmarkLeave takes a node away under load, once for each way and kind of traffic.
func BenchmarkLeave(b *testing.B) {
	for _, lag := range []time.Duration{0, 10 * time.Second, time.Minute} {
		for _, rate := range []float64{1, 100, 2000} {
			for _, kind := range []string{"new", "kept"} {
				for _, w := range ways {
					b.Run(fmt.Sprintf("lag=%.0f/rate=%.0f/%s/%s", lag.Seconds(), rate, kind, w.name), func(b *testing.B) {
						leave(b, w, lag, load.Options{Rate: rate, KeepAlive: kind == "kept"})
					})
				}
			}
		}
	}
}

func leave(b *testing.B, w way, lag time.Duration, clients load.Options) {
	s := &stage{t: b, control: !w.agent}
	aws := s.startOnAWSWith(lab.Options{KubeletExtra: w.kubelet})
	s.deploy(web)
	group := aws.targetGroup(awsfake.TargetGroupOptions{Lag: lag, Delay: benchDelay}, webPort)
	aws.followLabel(group, 3*time.Second)
	s.installAgent("", aws.Env())
	n, target := s.Node(1), aws.instance(1).Target(webPort)
	s.awaitServing(s.Node(2).IP + ":30080")
	s.awaitServing(n.IP + ":30080")
	n.Run("conntrack", "-D", "-p", "tcp", "--dport", "30080") // so that the node's table shows only the real rate
	clients.Addr = group.Addr().String()
	traffic := load.Start(clients)
	defer traffic.Stop()
	time.Sleep(5 * time.Second)
	if traffic.Counts().Failed > 0 {
		b.Fatalf("this machine does not hold the rate at rest: %s", traffic.Stop())
	}

	floor := make(chan time.Time, 1)
	go func() { floor <- lastUse(group, n) }()
	began := time.Now()
	if w.before != nil {
		w.before(s, group, target)
	}
	n.Poweroff()
	off := n.WaitOff(6 * time.Minute)
	s.eventually(time.Minute, "the balancer to stop using the node", func() error {
		return unless(group.Health(target) != awsfake.Healthy, "it is healthy")
	})
	time.Sleep(max(aftermath, 10*time.Second-time.Since(began)))

	result := traffic.Stop()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(result.Sent), "sent")
	b.ReportMetric(float64(result.Failed), "failed")
	b.ReportMetric(off.Sub(began).Seconds(), "s-to-off")
	if last := <-floor; w.agent {
		drain := s.lastDrain(n)
		if clients.Rate >= 100 { // at less, sampling misses the last request
			b.ReportMetric(drain.Ended.Sub(last).Seconds(), "s-after-floor")
		}
		for _, name := range []string{"cordon", "label"} {
			b.ReportMetric(stepOf(drain, name).Ended.Sub(drain.Started).Seconds()*1000, "ms-to-"+name)
		}
		b.Logf("%s; %q", drain.Summary(), drain.Notes)
	}
}

// lastUse returns, once the node is off, when the balancer last had a connection to it.
func lastUse(group *awsfake.TargetGroup, n *lab.Node) (last time.Time) {
	for addr := netip.AddrPortFrom(netip.MustParseAddr(n.IP), webPort); !n.IsOff(); time.Sleep(50 * time.Millisecond) {
		if group.InUse(addr) > 0 {
			last = time.Now()
		}
	}
	return last
}

// BenchmarkCloudNotice times the cordon and the label from the moment that the metadata service has a notice.
func BenchmarkCloudNotice(b *testing.B) {
	const notices = 11
	s := &stage{t: b}
	aws := s.startOnAWS(2)
	aws.targetGroup(awsfake.TargetGroupOptions{}, webPort)
	s.installAgent("balancers: {settle: 0s}", aws.Env())
	n, took := s.Node(1), map[string][]time.Duration{}
	for range notices {
		time.Sleep(time.Second + rand.N(time.Second)) // anywhere between two polls
		began := time.Now()
		withdraw := aws.instance(1).SetMetadata(awsfake.SpotPath,
			fmt.Sprintf(`{"action": "stop", "time": %q}`, began.Add(2*time.Minute).UTC().Format(time.RFC3339)))
		s.Kubectl("wait", "node", n.Name, "--for=jsonpath={.metadata.annotations.nodeagent/cordoned}")
		time.Sleep(time.Second)
		withdraw()
		s.awaitNoMarks(n)
		for _, name := range []string{"cordon", "label"} {
			took[name] = append(took[name], stepOf(s.lastDrain(n), name).Ended.Sub(began))
		}
	}
	b.ReportMetric(0, "ns/op")
	for name, all := range took {
		slices.Sort(all)
		b.ReportMetric(all[notices/2].Seconds()*1000, "median-ms-to-"+name)
	}
}
