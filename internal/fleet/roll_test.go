package fleet

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/control"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/test/apiserver"
)

func TestMain(m *testing.M) { apiserver.Main(m) }

// machines are Nodes on a real API server. The test plays their agents and kubelets.
// A node's name is its zone and a number, and the zone c is the control plane.
type machines struct {
	*apiserver.Cluster
	t *testing.T
	// calls and listed are the rolls' requests, and those of them that list Nodes.
	calls, listed atomic.Int32

	mu sync.Mutex
	// faults has a node's: "stays off", "is deleted", "incomplete", "refuses", "patched", "has no agent",
	// "not Ready", "boots broken" or "boots without its agent".
	faults   map[string]string
	rebooted []string
	// outWith has the nodes that were out whenever one began.
	out, outWith []string
}

func newMachines(t *testing.T, names ...string) *machines {
	m := &machines{Cluster: apiserver.New(t), t: t, faults: map[string]string{}}
	for _, name := range names {
		n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.full(name), Labels: map[string]string{"test": m.Namespace, corev1.LabelTopologyZone: name[:1]}}}
		if name[0] == 'c' {
			n.Labels["node-role.kubernetes.io/control-plane"] = ""
		}
		n.Status = corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{BootID: "first"}, Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: "True"}}}
		if _, err := m.Admin.CoreV1().Nodes().Create(t.Context(), n, metav1.CreateOptions{}); err != nil {
			t.Fatal(err)
		}
	}
	t.Cleanup(func() {
		// A roll looks at every Node for one that is still out.
		_ = m.Admin.CoreV1().Nodes().DeleteCollection(context.WithoutCancel(t.Context()), metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: "test=" + m.Namespace})
	})
	changes, err := m.Admin.CoreV1().Nodes().Watch(t.Context(), metav1.ListOptions{LabelSelector: "test=" + m.Namespace, ResourceVersion: "0"})
	if err != nil {
		t.Fatal(err)
	}
	var all sync.WaitGroup
	t.Cleanup(all.Wait)
	all.Go(func() {
		seen := map[string]bool{}
		for change := range changes.ResultChan() {
			if n, ok := change.Object.(*corev1.Node); ok && isRebootRequested(n) && !seen[requestOf(n).ID] {
				seen[requestOf(n).ID] = true
				all.Go(func() { m.carryOut(m.short(n.Name)) })
			}
		}
	})
	return m
}

func (m *machines) full(name string) string  { return name + "." + m.Namespace }
func (m *machines) short(name string) string { return strings.TrimSuffix(name, "."+m.Namespace) }

func (m *machines) locked(do func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	do()
}

func (m *machines) faultOf(name string) (fault string) {
	m.locked(func() { fault = m.faults[name] })
	return fault
}

func (m *machines) patch(name, patch string) {
	ctx := m.t.Context()
	if _, err := m.Admin.CoreV1().Nodes().Patch(ctx, m.full(name), types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}, "status"); err != nil && ctx.Err() == nil {
		m.t.Error(err)
	}
}

func (m *machines) setCondition(name, kind, status, reason string) {
	m.patch(name, fmt.Sprintf(`{"status": {"conditions": [{"type": %q, "status": %q, "reason": %q}]}}`, kind, status, reason))
}

func (m *machines) carryOut(name string) {
	m.locked(func() {
		m.out = append(m.out, name)
		m.outWith = append(m.outWith, strings.Join(slices.Sorted(slices.Values(m.out)), "+"))
	})
	if m.faultOf(name) == "incomplete" {
		m.setCondition(name, api.ConditionDraining, "False", "Incomplete")
		return
	}
	m.setCondition(name, api.ConditionDrained, "True", api.ReasonMachineLeaving)
	if time.Sleep(200 * time.Millisecond); m.faultOf(name) == "is deleted" {
		_ = m.Admin.CoreV1().Nodes().Delete(m.t.Context(), m.full(name), metav1.DeleteOptions{})
	} else if m.faultOf(name) != "stays off" {
		m.boot(name)
	}
}

func (m *machines) boot(name string) {
	m.setCondition(name, api.ConditionDrained, "False", "InService")
	m.locked(func() {
		m.rebooted, m.out = append(m.rebooted, name), slices.DeleteFunc(m.out, func(n string) bool { return n == name })
	})
	m.patch(name, fmt.Sprintf(`{"metadata": {"annotations": {%q: null}}, "status": {"nodeInfo": {"bootID": %q}}}`, api.DrainAnnotation, control.NewID()))
}

func (m *machines) answer(ctx context.Context, name string, _ control.Question) (control.Answer, error) {
	m.calls.Add(1)
	fault := m.faultOf(m.short(name))
	answer := control.Answer{
		Plan: &api.Plan{ExpectedSeconds: 30}, Status: &api.Status{State: api.InService},
		Reboot: &control.RebootTerms{TimeoutSeconds: 300, AtOnce: "100%", Required: fault != "patched"},
	}
	switch fault {
	case "has no agent":
		return control.Answer{}, control.ErrNoAgent
	case "boots without its agent":
		if m.hasBooted(m.short(name)) {
			return control.Answer{}, control.ErrNoAgent
		}
	case "not Ready":
		answer.Status.NotReady = true
	case "boots broken":
		if m.hasBooted(m.short(name)) {
			answer.Status.Recovering = "its pods"
		}
	case "refuses":
		answer.Reboot.Refused = "its settings say so"
	case "incomplete":
		n, err := m.Admin.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		answer.Status = &api.Status{State: api.Out, Outcome: api.Incomplete, Request: n.Annotations[api.DrainAnnotation]}
		return answer, err
	}
	return answer, nil
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (m *machines) newRoll(names ...string) *Roll {
	config := m.AdminConfig()
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if m.calls.Add(1); strings.HasSuffix(r.URL.Path, "/nodes") {
				m.listed.Add(1)
			}
			return next.RoundTrip(r)
		})
	})
	client, err := kube.New(config)
	if err != nil {
		m.t.Fatal(err)
	}
	r := &Roll{
		Client: client, Ask: m.answer, Namespace: m.Namespace, Identity: control.NewID(), MaxOut: 1, ReturnTimeout: time.Minute,
		Selection: Selection{Selector: "test=" + m.Namespace}, Changed: func(Progress, Member) {},
	}
	for _, name := range names {
		r.Selection.Names = append(r.Selection.Names, m.full(name))
	}
	return r
}

func planAndRun(ctx context.Context, r *Roll) error {
	_, err := r.Plan(ctx)
	if err == nil {
		_, err = r.Run(ctx)
	}
	return err
}

// want runs a roll. An empty stop means that it finishes, and rebooted is every reboot so far.
func (m *machines) want(r *Roll, stop, rebooted string) {
	m.t.Helper()
	err := planAndRun(m.t.Context(), r)
	if _, stopped := errors.AsType[Stop](err); stop == "" && err != nil || stop != "" && (!stopped || !strings.Contains(err.Error(), stop)) {
		m.t.Errorf("the roll ended with %v, want %q", err, stop)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if got := strings.Join(m.rebooted, " "); rebooted != "any" && got != rebooted {
		m.t.Errorf("rebooted %q, want %q", got, rebooted)
	}
}

func TestAZoneAtATimeAndTheControlPlaneLastAndAlone(t *testing.T) {
	m := newMachines(t, "c1", "c2", "c3", "z1", "a1", "a2", "a3", "z2")
	m.faults["c3"] = "refuses"
	r := m.newRoll()
	r.MaxOut = 2
	m.want(r, "", "any")
	m.mu.Lock()
	defer m.mu.Unlock()
	zones := ""
	for _, name := range m.rebooted {
		zones += name[:1]
	}
	together := slices.DeleteFunc(slices.Clone(m.outWith), func(out string) bool { return len(out) == len("a1") })
	if zones != "aaazzcc" || len(together) == 0 || slices.ContainsFunc(together, func(out string) bool { return len(out) > len("a1+a2") || out[0] != out[3] || out[0] == 'c' }) {
		t.Errorf("rebooted %v, with these out together: %v", m.rebooted, together)
	}
}

func TestNamedNodesGoInTheirOrderAndAFinishedRollIsForgotten(t *testing.T) {
	m := newMachines(t, "a1", "a2", "a3", "b1")
	m.want(m.newRoll("b1", "a2"), "", "b1 a2")
	m.want(m.newRoll("b1", "a2"), "", "b1 a2 b1 a2")
	if _, err := m.newRoll("a1", "a9").Plan(t.Context()); err == nil || !strings.Contains(err.Error(), "a9") {
		t.Errorf("a wrong name gave %v", err)
	}
}

func TestNodesThatAreDrainedOrNeedNoRebootAreLeftAlone(t *testing.T) {
	m := newMachines(t, "a1", "a2", "a3")
	m.faults["a1"] = "patched"
	m.patch("a2", fmt.Sprintf(`{"metadata": {"annotations": {%q: "true"}}}`, api.DrainAnnotation))
	r := m.newRoll()
	r.Selection.IfRequired = true
	m.want(r, "", "a3")
}

func TestItStopsAtAFaultAndGoesOnWhereItWas(t *testing.T) {
	for name, c := range map[string]struct {
		fault, stop, rebooted string
		mend                  func(*machines)
	}{
		"booted by hand": {"stays off", "has not booted again", "a1 a2 a3", func(m *machines) { m.boot("a2") }},
		"released": {"stays off", "has not booted again", "a1 a3", func(m *machines) {
			m.patch("a2", fmt.Sprintf(`{"metadata": {"annotations": {%q: null}}}`, api.DrainAnnotation))
		}},
		"deleted":       {"is deleted", "was deleted before it was back", "a1 a3", func(*machines) {}},
		"drained again": {"incomplete", "It was not rebooted", "a1 a2 a3", func(*machines) {}},
		"allowed":       {"refuses", "its settings say so", "a1 a2 a3", func(*machines) {}},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachines(t, "a1", "a2", "a3")
			m.faults["a2"] = c.fault
			for try := 0; try < 2 && (try == 0 || c.fault != "is deleted"); try++ {
				r := m.newRoll()
				r.Changed = func(_ Progress, changed Member) {
					if changed.Node == m.full("a2") && c.fault == "stays off" {
						r.ReturnTimeout = time.Second
					}
				}
				m.want(r, c.stop, "a1")
			}
			m.locked(func() { clear(m.faults) })
			c.mend(m)
			m.want(m.newRoll(), "", c.rebooted)
		})
	}
}

func TestGoingPastANodeThatIsOutTakesSkipAndRepeatsNothing(t *testing.T) {
	m := newMachines(t, "a1", "a2", "a3")
	m.faults["a2"] = "incomplete"
	m.want(m.newRoll(), "It was not rebooted", "a1")
	if _, err := m.newRoll("a3").Plan(t.Context()); err == nil || !strings.Contains(err.Error(), "--skip "+m.full("a2")) {
		t.Errorf("a roll of another node gave %v", err)
	}
	r := m.newRoll()
	r.Selection.Skip = []string{m.full("a2")}
	m.want(r, "", "a1 a3")
}

func TestASecondRollIsRefusedUntilTheFirstIsInterrupted(t *testing.T) {
	m := newMachines(t, "a1", "a2", "a3")
	m.faults["a2"] = "stays off"
	first, waits, ended := m.newRoll(), make(chan struct{}), make(chan error)
	nowWaits := sync.OnceFunc(func() { close(waits) })
	first.Changed = func(_ Progress, changed Member) {
		if changed.Node == m.full("a2") && changed.Phase == Rebooting {
			nowWaits()
		}
	}
	ctx, interrupt := context.WithCancel(t.Context())
	go func() { ended <- planAndRun(ctx, first) }()
	<-waits
	if _, err := m.newRoll("a3").Plan(t.Context()); err == nil || !strings.Contains(err.Error(), first.Identity) {
		t.Errorf("the second roll gave %v", err)
	}
	if interrupt(); !errors.Is(<-ended, context.Canceled) {
		t.Error("the first did not say that it was interrupted")
	}
	m.boot("a2")
	m.want(m.newRoll(), "", "a1 a2 a3")
}

func TestTheTimeOfANodeThatIsOffGoesOn(t *testing.T) {
	m := newMachines(t, "a1")
	m.faults["a1"] = "stays off"
	r, times := m.newRoll(), map[float64]bool{}
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	r.Changed = func(_ Progress, changed Member) {
		if changed.Phase == Rebooting {
			times[changed.Seconds] = true
		}
		if len(times) == 2 {
			interrupt()
		}
	}
	if err := planAndRun(ctx, r); len(times) < 2 {
		t.Errorf("it showed the times %v, and ended with %v", times, err)
	}
}

func TestRequestsGrowWithTheNodesThatAreHandled(t *testing.T) {
	var names []string
	for i := range 1000 {
		names = append(names, fmt.Sprint("a", i))
	}
	m := newMachines(t, names...)
	cost := func(nodes int) (calls, listed int32) {
		r := m.newRoll(names[:nodes]...)
		r.MaxOut = 10
		m.want(r, "", "any")
		return m.calls.Swap(0), m.listed.Swap(0)
	}
	few, listedForFew := cost(10)
	many, listedForMany := cost(100)
	t.Logf("%d requests for 10 nodes, and %d for 100", few, many)
	if many > 20*few || listedForMany != listedForFew {
		t.Errorf("%d requests with %d lists for 10 nodes, and %d with %d for 100", few, listedForFew, many, listedForMany)
	}
}
