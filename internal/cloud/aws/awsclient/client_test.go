package awsclient

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"

	"github.com/nodeagent/nodeagent/test/awsfake"
)

const listAction = "elasticloadbalancing:DescribeTargetGroups"

func connect(t *testing.T, cloud *awsfake.Cloud, env map[string]string, transport http.RoundTripper) (*Client, *awsfake.Instance) {
	node := cloud.AddInstance(awsfake.InstanceOptions{})
	awsfake.Setenv(t, node.Env(), env)
	instance, _ := ParseProviderID(node.ProviderID())
	client, err := New(t.Context(), instance, slog.New(slog.DiscardHandler), transport)
	if err != nil {
		t.Fatal(err)
	}
	return client, node
}

func onFakeClock(t *testing.T, test func(*testing.T, *awsfake.Cloud, *awsfake.Instance, *Client)) {
	synctest.Test(t, func(t *testing.T) {
		cloud := awsfake.New(t, awsfake.Options{})
		client, node := connect(t, cloud, nil, cloud.HTTPClient().Transport)
		test(t, cloud, node, client)
	})
}

func list(ctx context.Context, c *Client) error {
	_, err := Call(ctx, c, "the-resource", c.ELB.DescribeTargetGroups, &elbv2.DescribeTargetGroupsInput{})
	return err
}

func TestEachSourceOfCredentials(t *testing.T) {
	for _, source := range []awsfake.CredentialSource{awsfake.InstanceProfile, awsfake.WebIdentity, awsfake.PodIdentity} {
		t.Run(string(source), func(t *testing.T) {
			cloud := awsfake.Start(t, awsfake.Options{})
			env := map[awsfake.CredentialSource]map[string]string{awsfake.WebIdentity: cloud.WebIdentityEnv(), awsfake.PodIdentity: cloud.PodIdentityEnv()}
			client, _ := connect(t, cloud, env[source], nil)
			if n := len(cloud.Calls()) + len(cloud.MetadataRequests()); n != 0 {
				t.Errorf("New made %d requests", n)
			}
			for _, when := range []string{"at first", "after the credentials were revoked"} {
				if err := list(t.Context(), client); err != nil {
					t.Fatalf("%s: %v", when, err)
				}
				cloud.ExpireCredentials()
			}
			if got := cloud.Calls(listAction)[0].Credential; got != source {
				t.Errorf("the call was signed by %s", got)
			}
		})
	}
}

func TestACredentialServerMayDieAtAnyTime(t *testing.T) {
	for diesAt := time.Minute; diesAt < 2*time.Hour; diesAt += 11 * time.Minute {
		synctest.Test(t, func(t *testing.T) {
			cloud := awsfake.New(t, awsfake.Options{})
			env := cloud.PodIdentityEnv()
			env["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = "http://127.0.0.1/v1/credentials" // served in memory
			client, _ := connect(t, cloud, env, cloud.HTTPClient().Transport)
			if err := client.Authenticate(t.Context()); err != nil {
				t.Fatal(err)
			}
			time.Sleep(diesAt)
			revive := cloud.Hang("eks-auth:*")
			time.Sleep(25 * time.Minute)
			start := time.Now()
			if err := list(t.Context(), client); err != nil || time.Since(start) > 0 {
				t.Errorf("dead since %v: the call took %v and gave %v", diesAt, time.Since(start), err)
			}
			time.Sleep(time.Hour)
			if err := list(t.Context(), client); err == nil || !strings.Contains(err.Error(), "no AWS credentials") {
				t.Errorf("long after: %v", err)
			}
			revive()
		})
	}
}

func TestThrottlingIsOutlastedWithoutAFlood(t *testing.T) {
	onFakeClock(t, func(t *testing.T, cloud *awsfake.Cloud, _ *awsfake.Instance, client *Client) {
		time.AfterFunc(10*time.Minute, cloud.Inject(awsfake.Fault{Action: listAction, Code: "Throttling"}))
		var calls sync.WaitGroup
		for range 200 {
			calls.Go(func() {
				if err := list(Urgent(t.Context()), client); err != nil {
					t.Error(err)
				}
			})
		}
		calls.Wait()
		if n := len(cloud.Calls()); n > 1000 {
			t.Errorf("200 calls made %d attempts in ten minutes", n)
		}
	})
}

func TestFailuresAreOneClearLine(t *testing.T) {
	for want, c := range map[string]struct {
		fault    awsfake.Fault
		attempts int
	}{
		"is denied: allow it in the agent's IAM policy (deploy/aws/iam-policy.json)": {awsfake.Fault{}, 1},
		"was throttled until time ran out":                                           {awsfake.Fault{Code: "Throttling"}, 0},
		"failed: ValidationError: two lines":                                         {awsfake.Fault{Code: "ValidationError", Message: "two\nlines"}, 1},
		"failed: InternalFailure: sorry":                                             {awsfake.Fault{Code: "InternalFailure", Status: 500, Message: "sorry"}, maxFailures},
		"failed: no answer in time":                                                  {awsfake.Fault{Hang: true}, maxFailures},
	} {
		onFakeClock(t, func(t *testing.T, cloud *awsfake.Cloud, _ *awsfake.Instance, client *Client) {
			c.fault.Action = listAction
			cloud.Inject(c.fault)
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
			defer cancel()
			if err := list(ctx, client); err == nil || err.Error() != listAction+" on the-resource "+want {
				t.Errorf("got %q, want it to end in %q", err, want)
			}
			if n := len(cloud.Calls()); c.attempts != 0 && n != c.attempts {
				t.Errorf("%s: %d attempts, want %d", want, n, c.attempts)
			}
		})
	}
}

func TestAHungAttemptIsRetried(t *testing.T) {
	onFakeClock(t, func(t *testing.T, cloud *awsfake.Cloud, _ *awsfake.Instance, client *Client) {
		cloud.Inject(awsfake.Fault{Action: listAction, Hang: true, Times: 1})
		start := time.Now()
		if err := list(t.Context(), client); err != nil || time.Since(start) > firstAttempt+time.Second {
			t.Errorf("after %v: %v", time.Since(start), err)
		}
	})
}

func TestOnlyAnAnswerMeansNoMetadata(t *testing.T) {
	onFakeClock(t, func(t *testing.T, cloud *awsfake.Cloud, node *awsfake.Instance, client *Client) {
		read := func() error {
			_, err := client.Metadata(t.Context(), "spot/instance-action")
			return err
		}
		for name, fault := range map[string]func() func(){
			"no token service": func() func() { return node.FailMetadata(awsfake.TokenPath, http.StatusNotFound) },
			"switched off":     func() func() { return node.FailMetadata("*", http.StatusForbidden) },
			"hop limit":        func() func() { return node.HangMetadata(awsfake.TokenPath) },
		} {
			undo := fault()
			if err := read(); err == nil || errors.Is(err, ErrNoMetadata) {
				t.Errorf("%s: %v", name, err)
			}
			undo()
		}
		for _, request := range cloud.MetadataRequests() {
			if request.Path != awsfake.TokenPath {
				t.Errorf("fell back to IMDSv1 for %s", request.Path)
			}
		}
		for range 2 {
			if err := read(); !errors.Is(err, ErrNoMetadata) {
				t.Errorf("got %v", err)
			}
			node.ExpireTokens()
		}
		if vpc, err := client.VPC(t.Context()); vpc != awsfake.DefaultVPC {
			t.Errorf("VPC %q, %v", vpc, err)
		}
	})
}
