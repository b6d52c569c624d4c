//go:build lab

package e2e

import (
	"context"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/test/lab"
)

// BenchmarkRoll measures the command's own time, which is whenever it runs and no node is out.
func BenchmarkRoll(b *testing.B) {
	s := (&stage{t: b}).forFaults(faultOptions{cluster: lab.Options{Nodes: 3}})
	s.bootWhenOff()
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	roll, began := s.background("roll", "--yes"), time.Now()
	withNodeOut := make(chan time.Duration, 1)
	go func() {
		var total time.Duration
		last := began
		every(ctx, 50*time.Millisecond, func() {
			if s.hasNodeOut(ctx) {
				total += time.Since(last)
			}
			last = time.Now()
		})
		withNodeOut <- total
	}()
	roll.want(0, "Rebooted 3")
	took := time.Since(began)
	stop()
	own := took - <-withNodeOut
	wantNoLoss(b, s.takeTraffic())
	b.ReportMetric(own.Seconds()/float64(len(s.Nodes())), "own-s/node")
	b.ReportMetric(100*float64(own)/float64(took), "%-of-the-roll")
	b.ReportMetric(0, "ns/op")
}

// hasNodeOut is true from a request until its node has given its turn back.
func (s *stage) hasNodeOut(ctx context.Context) bool {
	nodes, err := s.Clientset.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err == nil && slices.ContainsFunc(nodes.Items, func(n corev1.Node) bool { return metav1.HasAnnotation(n.ObjectMeta, api.DrainAnnotation) }) {
		return true
	}
	turns, err := s.Clientset.CoordinationV1().Leases("kube-system").List(ctx, metav1.ListOptions{LabelSelector: "nodeagent/turn"})
	return err == nil && len(turns.Items) > 0
}
