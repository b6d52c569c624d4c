package awsfake_test

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/nodeagent/nodeagent/test/awsfake"
)

// loopbackOnly turns an endpoint that Env fails to redirect into an error, before any look-up.
var loopbackOnly = awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
	t.Proxy = func(r *http.Request) (*url.URL, error) {
		if r.URL.Hostname() != "127.0.0.1" {
			return nil, errors.New("not redirected: " + r.URL.Host)
		}
		return nil, nil
	}
})

func TestEverySourceOfCredentials(t *testing.T) {
	w := newWorld(t, awsfake.Start(t, awsfake.Options{}), awsfake.InstanceOptions{})
	for source, env := range map[awsfake.CredentialSource]map[string]string{
		awsfake.InstanceProfile: nil, awsfake.WebIdentity: w.cloud.WebIdentityEnv(), awsfake.PodIdentity: w.cloud.PodIdentityEnv(),
	} {
		w.cloud.ClearRecords()
		awsfake.Setenv(t, w.node.Env(), env)
		client := elbv2.NewFromConfig(must(config.LoadDefaultConfig(t.Context(), config.WithEC2IMDSRegion(), config.WithHTTPClient(loopbackOnly))))
		w.is(code(client.DescribeTargetGroups(t.Context(), nil)), "ok")
		w.is(w.cloud.Calls("elasticloadbalancing:*")[0].Credential, source)
	}
}

func (w *world) listWith(provider aws.CredentialsProvider) (*elbv2.DescribeTargetGroupsOutput, error) {
	return w.v2.DescribeTargetGroups(w.Context(), nil, func(o *elbv2.Options) { o.Credentials = provider })
}

func TestBadCredentialsAreRefused(t *testing.T) {
	onFakeClock(t, awsfake.Options{}, func(w *world) {
		w.is(code(w.listWith(nil)), "MissingAuthenticationToken")
		w.is(code(w.listWith(credentials.NewStaticCredentialsProvider("unknown", "unknown", ""))), "InvalidClientTokenId")
		frozen := credentials.StaticCredentialsProvider{Value: must(w.node.Config().Credentials.Retrieve(w.Context()))}
		w.is(code(w.listWith(frozen)), "ok")
		pass(time.Hour)
		w.is(code(w.listWith(frozen)), "ExpiredToken")
		w.is(w.listGroups(), "ok")
		w.cloud.ExpireCredentials()
		w.is(w.listGroups(), "ExpiredToken")
	})
}

func TestAnotherAccountNeedsItsRole(t *testing.T) {
	onFakeClock(t, awsfake.Options{}, func(w *world) {
		w.cloud.AddTargetGroup(awsfake.TargetGroupOptions{Account: "444455556666"})
		w.is(len(must(w.v2.DescribeTargetGroups(w.Context(), nil)).TargetGroups), 0)
		role := stscreds.NewAssumeRoleProvider(sts.NewFromConfig(w.node.Config()), "arn:aws:iam::444455556666:role/other")
		w.is(len(must(w.listWith(role)).TargetGroups), 1)
	})
}

func TestThrottling(t *testing.T) {
	for shared, others := range map[bool]string{false: "ok", true: "Throttling"} {
		onFakeClock(t, awsfake.Options{Throttle: awsfake.Throttle{Burst: 40, PerSecond: 10, Shared: shared}}, func(w *world) {
			for range 40 {
				w.is(w.listGroups(), "ok")
			}
			w.is(w.listGroups(), "Throttling")
			w.is(w.cloud.Calls()[40].Throttled, true)
			w.is(code(w.v1.DescribeLoadBalancers(w.Context(), nil)), others)
			w.is(w.deregister(w.cloud.AddTargetGroup(awsfake.TargetGroupOptions{}), 80), others)
			pass(101 * time.Millisecond)
			w.is([]string{w.listGroups(), w.listGroups()}, "[ok Throttling]")
		})
	}
}

func TestFaults(t *testing.T) {
	onFakeClock(t, awsfake.Options{}, func(w *world) {
		g := w.cloud.AddTargetGroup(awsfake.TargetGroupOptions{})
		g.Seed(w.node.Target(80))
		w.cloud.Deny("elasticloadbalancing:DeregisterTargets")
		w.is(w.deregister(g, 80), "AccessDenied")
		w.is(w.health(g)[80], awsfake.Healthy)
		call := w.cloud.Calls()[0]
		w.is([]any{call.Denied, call.Instance, call.Resource}, []any{true, w.node.ID, g.ARN})

		undo := w.cloud.Hang("*:Describe*")
		ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
		defer cancel()
		_, err := w.v2.DescribeTargetGroups(ctx, nil)
		w.is(errors.Is(err, context.DeadlineExceeded), true)
		undo()
		w.cloud.Inject(awsfake.Fault{Action: "*", Times: 1, Status: 500, Code: "InternalFailure"})
		w.is([]string{w.listGroups(), w.listGroups()}, "[InternalFailure ok]")
	})
}

func TestPolicy(t *testing.T) {
	const policy = `{"Version": "2012-10-17", "Statement": [
		{"Effect": "Allow", "Action": "elasticloadbalancing:DescribeTargetGroups", "Resource": "*"},
		{"Effect": "Allow", "Action": ["elasticloadbalancing:*Targets", "elasticloadbalancing:DescribeTargetHealth"],
		 "Resource": "arn:aws:elasticloadbalancing:*:targetgroup/*", "Condition": {"StringEquals": {"aws:ResourceTag/cluster": "ours"}}},
		{"Effect": "Deny", "Action": "elasticloadbalancing:RegisterTargets", "Resource": "*"}]}`
	onFakeClock(t, awsfake.Options{Policy: policy}, func(w *world) {
		ours := w.cloud.AddTargetGroup(awsfake.TargetGroupOptions{Tags: map[string]string{"cluster": "ours"}})
		theirs := w.cloud.AddTargetGroup(awsfake.TargetGroupOptions{Tags: map[string]string{"cluster": "theirs"}})
		w.is(w.listGroups(), "ok")
		w.is(w.deregister(ours, 80), "ok")
		w.is(w.deregister(theirs, 80), "AccessDenied")
		w.is(w.register(ours, 80), "AccessDenied")
		w.is(code(w.v2.DescribeTargetHealth(w.Context(), &elbv2.DescribeTargetHealthInput{TargetGroupArn: &ours.ARN})), "AccessDenied")
		w.is(code(w.scaling.DescribeAutoScalingGroups(w.Context(), nil)), "AccessDenied")
	})
}
