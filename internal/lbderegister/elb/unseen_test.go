package elb

import (
	"errors"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/test/awsfake"
)

func TestABoundGroupThatCannotBeReadHoldsItsServicesPods(t *testing.T) {
	const role = "arn:aws:iam::444455556666:role/x"
	web, db := netip.MustParseAddr("10.1.0.1"), netip.MustParseAddr("10.1.0.2")
	deny := func(action string) func(*world) {
		return func(w *world) { w.cloud.Deny("elasticloadbalancing:" + action) }
	}
	for name, c := range map[string]struct {
		account, role, targetType string
		byName                    bool
		fault                     func(*world)
		want                      []netip.Addr
		settle                    time.Duration
	}{
		"readable":                     {},
		"another account":              {account: "444455556666", role: role, targetType: "ip", want: []netip.Addr{web}, settle: 2 * time.Minute},
		"another account, by its name": {role: role, byName: true, want: []netip.Addr{web}, settle: 2 * time.Minute},
		"another account's instances":  {account: "444455556666", role: role, targetType: "instance"},
		"its targets are denied":       {fault: deny("DescribeTargetHealth"), want: []netip.Addr{web}, settle: time.Minute},
		"the list is denied":           {fault: deny("*"), want: []netip.Addr{web}, settle: 2 * time.Minute},
		"the bindings are denied":      {fault: func(w *world) { w.bindingsErr = errors.New("forbidden") }, want: []netip.Addr{web, db}, settle: 2 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(w *world) {
				g := w.addGroup(groupOptions{Name: "web", Kind: awsfake.ALB, TargetType: "ip", Account: c.account})
				w.bindings = []Binding{{ARN: g.ARN, RoleARN: c.role, TargetType: c.targetType, Namespace: "shop", Service: "web"}}
				if c.byName {
					w.bindings[0].ARN, w.bindings[0].Name = "", g.Name
				}
				w.subject = lbderegister.Subject{PodAddrs: []netip.Addr{web, db}, Services: []lbderegister.Service{
					{Namespace: "shop", Name: "web", PodAddrs: []netip.Addr{web}},
					{Namespace: "other", Name: "web", PodAddrs: []netip.Addr{db}},
				}}
				if c.fault != nil {
					c.fault(w)
				}
				p := w.learned(w.addNode("a"), time.Minute)
				for _, provider := range []lbderegister.Provider{p.Fork(), p} {
					_, _ = w.search(provider.Find) // a denial is an error too
					groups, _ := w.search(provider.FindNew)
					var got lbderegister.Group
					for _, got = range groups {
						if !got.ControllerOnly || len(got.Warnings) == 0 || len(groups) > 1 {
							w.Errorf("found %+v", groups)
						}
					}
					if !slices.Equal(got.Unseen, c.want) || got.Settle != c.settle {
						w.Errorf("it holds %v for %s, want %v for %s", got.Unseen, got.Settle, c.want, c.settle)
					}
				}
			})
		})
	}
}

func TestAutoModesTagNamesTheCluster(t *testing.T) {
	scenario(t, func(w *world) {
		w.settings.ClusterName = "shop"
		node := w.addNode("a")
		for _, cluster := range []string{"shop", "blog"} {
			w.addGroup(groupOptions{Name: cluster, Tags: tags{"eks:eks-cluster-name": cluster}}, node.Target(80))
		}
		w.expect(w.learned(node, time.Minute).Find, "shop")
	})
}
