package fleet

import (
	"errors"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeagent/nodeagent/internal/control"
)

func (m *machines) hasBooted(name string) (booted bool) {
	m.locked(func() { booted = slices.Contains(m.rebooted, name) })
	return booted
}

func (m *machines) wantRefusal(r *Roll, text string) {
	m.t.Helper()
	if _, err := r.Plan(m.t.Context()); err == nil || !strings.Contains(err.Error(), text) {
		m.t.Errorf("the plan ended with %v, want %q", err, text)
	}
}

// impatientRoll gives a node that has booted no time to be back.
func (m *machines) impatientRoll() *Roll {
	r := m.newRoll()
	patience := r.ReturnTimeout
	r.Changed = func(_ Progress, changed Member) {
		r.ReturnTimeout = patience // the next node needs its time to boot
		if changed.Phase == Recovering {
			r.ReturnTimeout = 0
		}
	}
	return r
}

func TestControlPlaneIsNotRebootedWhileAMemberIsDown(t *testing.T) {
	m := newMachines(t, "a1", "c1", "c2", "c3")
	m.setCondition("c3", "Ready", "Unknown", "NodeStatusUnknown")
	m.faults["c3"] = "has no agent"
	m.want(m.newRoll(), m.full("c3")+" is down", "a1")
	m.setCondition("c3", "Ready", "True", "KubeletReady")
	m.want(m.newRoll(), "", "a1 c1 c2")
}

func TestSkipMustNameANode(t *testing.T) {
	m := newMachines(t, "a1", "a2")
	r := m.newRoll()
	r.Selection.Skip = []string{"a2"}
	m.wantRefusal(r, `--skip names "a2"`)
}

func TestANewRollDoesNotGoPastANodeThatBootedAndIsNotBack(t *testing.T) {
	m := newMachines(t, "a1", "a2")
	m.faults["a1"] = "boots broken"
	m.want(m.impatientRoll(), "still waiting for its pods", "a1")
	m.wantRefusal(m.newRoll("a2"), m.full("a1")+" is still out")
	r := m.newRoll()
	r.Restart = true
	m.wantRefusal(r, m.full("a1")+" is still out")
	m.locked(func() { clear(m.faults) })
	m.want(r, "", "a1 a1 a2")
}

func TestReleaseLetsARollGoPastANodeThatBootedWithoutItsAgent(t *testing.T) {
	m := newMachines(t, "a1", "a2")
	m.faults["a1"] = "boots without its agent"
	r := m.impatientRoll()
	m.want(r, "nodeagent release", "a1")
	if had, err := (control.Remote{Cluster: control.Cluster{Client: r.Client}, Name: m.full("a1")}).FreeTurn(t.Context()); !had || err != nil {
		t.Errorf("release gave %t, %v", had, err)
	}
	m.want(m.newRoll(), "", "a1 a2")
}

func TestReleaseEndsTheWaitOfARunningRoll(t *testing.T) {
	m := newMachines(t, "a1", "a2")
	m.faults["a1"] = "boots without its agent"
	r := m.newRoll()
	r.Changed = func(_ Progress, changed Member) {
		if changed.Phase == Recovering && changed.Node == m.full("a1") {
			_, _ = control.Remote{Cluster: control.Cluster{Client: r.Client}, Name: changed.Node}.FreeTurn(t.Context()) // a failure stops the roll
		}
	}
	m.want(r, "", "a1 a2")
}

func TestANodeThatItsAgentHasReleasedNeedNotBeReady(t *testing.T) {
	m := newMachines(t, "a1", "a2")
	m.faults["a1"] = "not Ready"
	m.want(m.impatientRoll(), "", "a1 a2")
}

// As when a laptop wakes up, and has not yet failed to renew the Lease.
func TestARollThatWasTakenOverAsksForNoMoreReboots(t *testing.T) {
	m := newMachines(t, "a1", "a2")
	r := m.newRoll()
	r.Changed = func(_ Progress, changed Member) {
		if changed.Phase == Done {
			takeOver := []byte(`{"spec": {"holderIdentity": "another"}}`)
			if _, err := m.Admin.CoordinationV1().Leases(m.Namespace).Patch(t.Context(), leaseName, types.MergePatchType, takeOver, metav1.PatchOptions{}); err != nil {
				t.Error(err)
			}
		}
	}
	err := planAndRun(t.Context(), r)
	if a2, _ := m.Admin.CoreV1().Nodes().Get(t.Context(), m.full("a2"), metav1.GetOptions{}); !errors.Is(err, errLockLost) || len(a2.Annotations) > 0 {
		t.Errorf("it ended with %v, and a2 has %v", err, a2.Annotations)
	}
}

func TestNodesThatCanRunNoAgentAreSkipped(t *testing.T) {
	m := newMachines(t, "a1", "a2", "a3", "a4")
	for name, label := range map[string]string{"a1": `"kubernetes.io/os": "windows"`, "a2": `"eks.amazonaws.com/compute-type": "fargate"`, "a3": `"type": "virtual-kubelet"`} {
		m.patch(name, `{"metadata": {"labels": {`+label+`}}}`)
		m.faults[name] = "has no agent"
	}
	m.want(m.newRoll(), "", "a4")
}
