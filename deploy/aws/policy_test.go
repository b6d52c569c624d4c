package aws_test

import (
	"context"
	"io/fs"
	"log/slog"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeagent/nodeagent/internal/cloud/aws"
	"github.com/nodeagent/nodeagent/internal/cloud/aws/awsclient"
	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
	"github.com/nodeagent/nodeagent/internal/lbderegister/elb"
	"github.com/nodeagent/nodeagent/internal/trigger"
	"github.com/nodeagent/nodeagent/test/awsfake"
)

func allowedActions(t *testing.T) (actions []string) {
	for _, statement := range parsePolicy(t, read(t, "iam-policy.json")).Statement {
		actions = append(actions, statement.Action...)
	}
	slices.Sort(actions)
	return actions
}

type emptyCluster struct{}

func (emptyCluster) Nodes(context.Context) ([]elb.Node, error)       { return nil, nil }
func (emptyCluster) Bindings(context.Context) ([]elb.Binding, error) { return nil, nil }
func (emptyCluster) Load(context.Context) ([]byte, string, error)    { return nil, "", nil }
func (emptyCluster) Store(context.Context, []byte, string) error     { return nil }

type slowDrain struct{}

func (slowDrain) Notify(n trigger.Notice) { time.AfterFunc(time.Minute, n.Release) }
func (slowDrain) Withdraw(trigger.Source) {}

func TestADrainUsesExactlyWhatThePolicyAllows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, log := t.Context(), slog.New(slog.DiscardHandler)
		cloud := awsfake.New(t, awsfake.Options{Policy: read(t, "iam-policy.json")})
		node := cloud.AddInstance(awsfake.InstanceOptions{})
		cloud.AddTargetGroup(awsfake.TargetGroupOptions{}).Seed(node.Target(80))
		cloud.AddClassic(awsfake.ClassicOptions{}).Seed(node)
		asg := cloud.AddASG(awsfake.ASGOptions{Hooks: []awsfake.Hook{{}}})
		asg.Add(node)
		awsfake.Setenv(t, node.Env())
		instance, _ := awsclient.ParseProviderID(node.ProviderID())
		client, err := awsclient.New(ctx, instance, log, cloud.HTTPClient().Transport)
		if err != nil {
			t.Fatal(err)
		}
		settings := config.Default().AWS
		settings.ClusterName = "shop"

		provider := elb.New(client, settings, emptyCluster{}, log)
		err = provider.Find(ctx, lbderegister.Subject{}, func(g lbderegister.Group) {
			own := []lbderegister.Target{g.Members[0].Target}
			if err := provider.Remove(ctx, g.GroupRef, own); err != nil {
				t.Error(err)
			}
			if err := provider.Restore(ctx, g.GroupRef, own); err != nil {
				t.Error(err)
			}
		})
		if err != nil {
			t.Error(err)
		}
		for _, trigger := range aws.Triggers(client, settings, false, log) {
			go trigger.Watch(ctx, slowDrain{})
		}
		asg.Terminate(node)
		time.Sleep(2 * time.Minute)

		used := map[string]bool{}
		for _, call := range cloud.Calls() {
			if used[call.Action] = true; call.Error != "" {
				t.Errorf("%s on %s: %s", call.Action, call.Resource, call.Error)
			}
		}
		if got, want := slices.Sorted(maps.Keys(used)), allowedActions(t); !slices.Equal(got, want) {
			t.Errorf("the agent called\n%q\nand the policy allows\n%q", got, want)
		}
	})
}

// The sources show the calls on paths that no scenario takes.
func TestEveryCallInTheSourceIsAllowed(t *testing.T) {
	operation := regexp.MustCompile(`\.(ELB|CLB|ASG)\.([A-Z]\w+)`)
	service := map[string]string{"ELB": "elasticloadbalancing", "CLB": "elasticloadbalancing", "ASG": "autoscaling"}
	found := map[string]bool{}
	err := filepath.WalkDir("../../internal", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
			for _, match := range operation.FindAllStringSubmatch(read(t, path), -1) {
				found[service[match[1]]+":"+match[2]] = true
			}
		}
		return err
	})
	if got, want := slices.Sorted(maps.Keys(found)), allowedActions(t); err != nil || !slices.Equal(got, want) {
		t.Errorf("the source calls\n%q\nand the policy allows\n%q\n(%v)", got, want, err)
	}
}
