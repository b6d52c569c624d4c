package doctor

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/conntrack"
	"github.com/nodeagent/nodeagent/internal/kubeproxy"
)

// Traffic is what the agent sees connections by.
type Traffic struct{ Settings config.Config }

// Conntrack reads the whole table once.
func (t Traffic) Conntrack(ctx context.Context) []api.Check {
	reading, err := conntrack.NewMeter(t.Settings.Traffic.IdleAfter).Read(ctx, nil)
	return t.judgeTable(reading, err, func(setting string) bool {
		value, _ := os.ReadFile("/proc/sys/net/netfilter/" + setting)
		return strings.TrimSpace(string(value)) == "1"
	})
}

func (t Traffic) judgeTable(reading conntrack.Reading, err error, isOn func(setting string) bool) []api.Check {
	if err != nil {
		return table.Fail(fmt.Sprint("the connection table cannot be read, so drains wait by the clock: ", err),
			"run the agent privileged and on the host's network, and `modprobe nf_conntrack_netlink` on the node")
	}
	read := fmt.Sprintf("read %d flows in %s", reading.Total, reading.Took.Round(100*time.Microsecond))
	var off []string
	for _, setting := range []string{"nf_conntrack_acct", "nf_conntrack_timestamp"} {
		if !isOn(setting) {
			off = append(off, "net.netfilter."+setting+"=1")
		}
	}
	if len(off) == 0 {
		return table.Pass(read + ", with counters and timestamps on")
	}
	fix := "run `sysctl -w " + strings.Join(off, " ") + "` on the node"
	if t.Settings.ObserveOnly {
		return table.Warn(read+", but without counters and timestamps a plan shows no rates; the agent turns them on once observeOnly is off", fix)
	}
	return table.Fail(read+", but without counters and timestamps the agent cannot tell when requests have stopped",
		fix+", and look in /etc/sysctl.d for what turns that off")
}

// Proxy asks kube-proxy for its mode.
func (t Traffic) Proxy(ctx context.Context) []api.Check {
	mode, err := kubeproxy.Mode(ctx, t.Settings.Traffic.KubeProxy)
	if err != nil {
		return proxy.Fail(fmt.Sprint("the table is not trusted, so drains wait by the clock and end as incomplete: ", err),
			"start kube-proxy, or set traffic.kubeProxy to its metrics address; with an eBPF data plane, set balancers.settle to the balancer's longest lag")
	}
	return proxy.Pass("kube-proxy runs in " + mode + " mode, whose connections are in the table")
}
