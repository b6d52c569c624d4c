package gcpfake

import (
	"fmt"
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
)

var n1 = InstanceOptions{Name: "n1", Zone: "zone-a", IP: netip.MustParseAddr("10.0.0.1")}

func TestControllerKeepsUnreadyPodsAndUndoesADetach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pod := func(ip string, conditions discoveryv1.EndpointConditions) discoveryv1.Endpoint {
			return discoveryv1.Endpoint{Addresses: []string{ip}, NodeName: new("n1"), Conditions: conditions}
		}
		slice := &discoveryv1.EndpointSlice{
			ObjectMeta: metav1.ObjectMeta{Name: "web-1", Namespace: "default", Labels: map[string]string{discoveryv1.LabelServiceName: "web"}},
			Ports:      []discoveryv1.EndpointPort{{Port: new(int32(80))}},
			Endpoints: []discoveryv1.Endpoint{
				pod("10.1.0.1", discoveryv1.EndpointConditions{Ready: new(false)}),
				pod("10.1.0.2", discoveryv1.EndpointConditions{Ready: new(true)}),
			},
		}
		client, cloud := fake.NewClientset(slice), New(t)
		cloud.AddInstance(n1)
		group := cloud.AddGroup(GroupOptions{Name: "web", Zones: []string{n1.Zone}})
		group.Follow(client, "web")
		want := func(attached string) {
			t.Helper()
			time.Sleep(time.Minute)
			if got := fmt.Sprint(group.Attached()); got != attached {
				t.Errorf("got %s, want %s", got, attached)
			}
		}
		want("map[10.1.0.1:80:true 10.1.0.2:80:true]")
		group.Detach(netip.MustParseAddrPort("10.1.0.1:80"))
		want("map[10.1.0.2:80:true]")

		slice.Endpoints[1].Conditions.Terminating = new(true)
		if _, err := client.DiscoveryV1().EndpointSlices("default").Update(t.Context(), slice, metav1.UpdateOptions{}); err != nil {
			t.Fatal(err)
		}
		want("map[10.1.0.1:80:true]")
		if detached, stopped := group.Left(netip.MustParseAddrPort("10.1.0.2:80")); stopped.Sub(detached) != 20*time.Second {
			t.Errorf("the lag was %s", stopped.Sub(detached))
		}
	})
}

func TestPreemptionSignalsAtOnceAndCutsThePowerLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var signalled, cut atomic.Int64
		began, options := time.Now(), n1
		options.PowerOff = func() { signalled.Store(int64(time.Since(began)) + 1) }
		options.CutPower = func() { cut.Store(int64(time.Since(began))) }
		New(t).AddInstance(options).Preempt()
		time.Sleep(time.Minute)
		if signalled.Load() != 1 || cut.Load() != int64(30*time.Second) {
			t.Errorf("signalled after %d ns, cut after %d ns", signalled.Load()-1, cut.Load())
		}
	})
}

func TestMaintenanceWarnsOnlyThoseWhoHaveAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		instance := New(t).AddInstance(n1)
		client := instance.Client()
		for _, want := range []string{"NONE", Terminate} {
			instance.Maintain(Terminate, time.Minute)
			if got, err := client.Metadata(t.Context(), maintenanceKey, ""); got.Text != want {
				t.Errorf("got %q, %v, want %s", got.Text, err, want)
			}
		}
	})
}
