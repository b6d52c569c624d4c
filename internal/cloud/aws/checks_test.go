package aws

import (
	"log/slog"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/cloud/aws/awsclient"
	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/lbderegister/elb"
	"github.com/nodeagent/nodeagent/test/awsfake"
)

func onAWS(t *testing.T, play func(*testing.T, *awsfake.Cloud, *awsfake.Instance, checks)) {
	synctest.Test(t, func(t *testing.T) {
		cloud := awsfake.New(t, awsfake.Options{})
		node := cloud.AddInstance(awsfake.InstanceOptions{})
		awsfake.Setenv(t, node.Env())
		log, settings := slog.New(slog.DiscardHandler), config.Default().AWS
		instance, _ := awsclient.ParseProviderID(node.ProviderID())
		client, err := awsclient.New(t.Context(), instance, log, cloud.HTTPClient().Transport)
		if err != nil {
			t.Fatal(err)
		}
		play(t, cloud, node, checks{Client: client, Settings: settings, Balancers: elb.New(client, settings, nil, log)})
		for _, call := range cloud.Calls() {
			if !strings.Contains(call.Action, ":Describe") {
				t.Errorf("a check called %s", call.Action)
			}
		}
	})
}

func TestIAMNamesEachReadOfThePolicyThatIsDenied(t *testing.T) {
	policy, err := os.ReadFile("../../../deploy/aws/iam-policy.json")
	reads := regexp.MustCompile(`\w+:Describe\w+`).FindAllString(string(policy), -1)
	if len(reads) == 0 {
		t.Fatal("the policy has no reads: ", err)
	}
	onAWS(t, func(t *testing.T, cloud *awsfake.Cloud, node *awsfake.Instance, aws checks) {
		cloud.SetPolicy(string(policy))
		cloud.AddTargetGroup(awsfake.TargetGroupOptions{})
		cloud.AddClassic(awsfake.ClassicOptions{})
		cloud.AddASG(awsfake.ASGOptions{}).Add(node)
		expect(t, aws.IAM(t.Context()), "pass", "not checked")
		for _, action := range reads {
			undo := cloud.Deny(action)
			expect(t, aws.IAM(t.Context()), "fail", "is denied "+action+" |")
			undo()
		}
	})
}

func TestHook(t *testing.T) {
	onAWS(t, func(t *testing.T, cloud *awsfake.Cloud, node *awsfake.Instance, aws checks) {
		expect(t, aws.Hook(t.Context()), "skip", "no Auto Scaling group")
		cloud.AddASG(awsfake.ASGOptions{Name: "it's $(mine)", Hooks: []awsfake.Hook{{Launch: true}, {Name: "other"}}}).Add(node)
		expect(t, aws.Hook(t.Context()), "fail", `--auto-scaling-group-name 'it'\''s $(mine)' --lifecycle-hook-name nodeagent `)
		aws.Settings.LifecycleHook = "other"
		expect(t, aws.Hook(t.Context()), "pass", "48h")
		aws.ObserveOnly = true
		expect(t, aws.Hook(t.Context()), "warn", "timeout of 1h")
		cloud.Deny("autoscaling:DescribeLifecycleHooks")
		expect(t, aws.Hook(t.Context()), "warn", "cannot be looked for")
	})
}

func TestWithoutMetadataThereAreNoNoticesAndNoCredentials(t *testing.T) {
	onAWS(t, func(t *testing.T, _ *awsfake.Cloud, node *awsfake.Instance, aws checks) {
		expect(t, aws.Metadata(t.Context()), "pass")
		node.FailMetadata("*", http.StatusForbidden)
		expect(t, aws.Metadata(t.Context()), "fail", node.ID)
		expect(t, aws.IAM(t.Context()), "fail", "Pod Identity")
	})
}

// expect wants one check with the result, and each text in its message or its fix.
func expect(t *testing.T, got []api.Check, result api.Result, texts ...string) {
	t.Helper()
	if len(got) != 1 || got[0].Result != result || (got[0].Fix != "") != (result == api.CheckFailed || result == api.CheckWarned) {
		t.Fatalf("got %+v, want %s", got, result)
	}
	for _, text := range texts {
		if !strings.Contains(got[0].Message+" | "+got[0].Fix, text) {
			t.Errorf("want %q in %+v", text, got[0])
		}
	}
}
