//go:build lab

package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/test/awsfake"
	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
)

// faultOptions vary the fault stage. The zero value is two nodes with a replica on each.
type faultOptions struct {
	// cluster defaults to two nodes. Its provider IDs and labels are those of the AWS stand-in.
	cluster lab.Options
	// web gets a NodePort, and a budget that lets no replica go before its replacement is Ready.
	web app
	// lag and quietFloor default to 2 s, and timeout to a minute.
	lag, quietFloor, timeout time.Duration
	// slowFor is how long one request in ten takes, by default 1 s.
	slowFor time.Duration
	// settings are further lines of config.yaml, for any key but timeout, traffic and balancers.
	settings string
	// env is added to the agent's environment.
	env map[string]string
	// beforeAgent runs when all but the agent and the load is there.
	beforeAgent func(*faultStage)
}

// faultSettle is the fault stage's balancers.settle.
const faultSettle = 8 * time.Second

// roomToAct is for a scenario that acts in mid-drain: the drain must not end before the test gets to it.
var roomToAct = faultOptions{quietFloor: faultSettle}

// faultStage is the main job with short waits: web behind an NLB, the agent, and a running load.
// One drain takes about 6 s. TestFaultControl is the control of every scenario on it.
type faultStage struct {
	*stage
	aws     *account
	group   *awsfake.TargetGroup
	traffic *load.Generator
	timeout time.Duration
	slowFor time.Duration

	// checked has, by node, when its promises were last checked. An older report is another drain's.
	checked map[string]time.Time
}

func startFaultStage(t *testing.T, options faultOptions) *faultStage {
	t.Helper()
	return (&stage{t: t}).forFaults(options)
}

func (s *stage) forFaults(o faultOptions) *faultStage {
	s.t.Helper()
	f := &faultStage{stage: s, timeout: cmp.Or(o.timeout, time.Minute), slowFor: cmp.Or(o.slowFor, time.Second), checked: map[string]time.Time{}}
	f.aws = s.startOnAWSWith(o.cluster)
	if o.web.on == nil {
		o.web.on = web.on[:min(len(web.on), len(s.Nodes()))]
	}
	o.web.nodePorts = web.nodePorts
	s.deploy(o.web)
	s.budget("web", "web", fmt.Sprint("minAvailable: ", len(o.web.on)))
	f.group = f.aws.targetGroup(awsfake.TargetGroupOptions{Lag: cmp.Or(o.lag, 2*time.Second)}, webPort)
	if o.beforeAgent != nil {
		o.beforeAgent(f)
	}
	env := f.aws.Env()
	maps.Copy(env, o.env)
	s.installAgent(fmt.Sprintf("timeout: %s\ntraffic: {quietFloor: %s}\nbalancers: {settle: %s}\n%s",
		f.timeout, cmp.Or(o.quietFloor, 2*time.Second), faultSettle, o.settings), env)
	f.traffic = s.startLoad(f.loadOptions())
	s.t.Cleanup(func() { f.traffic.Stop() })
	return f
}

func (s *faultStage) loadOptions() load.Options {
	return load.Options{Addr: s.group.Addr().String(), Rate: 60, SlowFor: s.slowFor}
}

// takeTraffic returns the requests since the last call. The load goes on without a gap.
func (s *faultStage) takeTraffic() load.Result {
	earlier := s.traffic
	s.traffic = load.Start(s.loadOptions())
	return earlier.Stop()
}

func (s *faultStage) target(n *lab.Node) awsfake.Target {
	return s.aws.instance(n.Number).Target(webPort)
}

// awaitOff allows more than any promise does, so that wantPromises can say by how much it was late.
func (s *faultStage) awaitOff(n *lab.Node) {
	s.t.Helper()
	n.WaitOff(s.timeout + patience)
}

// shutDown powers a node off, and returns when it is off.
func (s *faultStage) shutDown(n *lab.Node) {
	s.t.Helper()
	n.Poweroff()
	s.awaitOff(n)
}

// awaitReport waits for the end of a drain that leaves the node on.
func (s *faultStage) awaitReport(n *lab.Node) {
	s.t.Helper()
	s.eventually(s.timeout+patience, "the drain of "+n.Name+" to end", func() error {
		record, err := readJournal(n)
		return cmp.Or(err, unless(record.Last != nil && record.Last.Ended.After(s.checked[n.Name]), "it has not"))
	})
}

// setTimeout returns once the node's agent has taken the timeout in.
func (s *faultStage) setTimeout(n *lab.Node, timeout time.Duration) {
	s.t.Helper()
	s.Kubectl("annotate", "--overwrite", "node", n.Name, fmt.Sprint("nodeagent/timeout=", timeout))
	s.awaitLog(n, patience, fmt.Sprint("held for up to ", timeout))
}

// A taint with leaveTaint requests a drain, given the settings onTaint.
const (
	leaveTaint = "example.com/leaving"
	onTaint    = "triggers: {taints: [" + leaveTaint + "]}\n"
)

func (s *stage) requestDrain(n *lab.Node) (withdraw func()) {
	s.t.Helper()
	s.Kubectl("taint", "node", n.Name, leaveTaint+":NoSchedule")
	return func() { s.Kubectl("taint", "node", n.Name, leaveTaint+"-") }
}

func TestFaultControl(t *testing.T) {
	s := (&stage{t: t, control: true}).forFaults(faultOptions{})
	s.powerOff(s.Node(1), wholeDrain)
	result := s.traffic.Stop()
	t.Logf("without the agent: %s", result)
	if result.Failed == 0 {
		t.Error("the control lost no request, so the fault scenarios prove nothing")
	}
}
