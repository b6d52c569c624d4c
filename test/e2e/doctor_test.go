//go:build lab

package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/cli"
	"github.com/nodeagent/nodeagent/test/awsfake"
	"github.com/nodeagent/nodeagent/test/lab"
)

// ailment is one way to break a node. cause returns what mends it.
type ailment struct {
	check  string
	result api.Result
	// says is in the message or the fix.
	says  string
	cause func() (mend func())
}

func (s *stage) hostAilments(n *lab.Node) []ailment {
	shell := func(cause, mend string) func() func() {
		return func() func() {
			n.Run("sh", "-ec", cause)
			return func() { n.Run("sh", "-ec", mend) }
		}
	}
	const (
		accounting = "/proc/sys/net/netfilter/nf_conntrack_acct"
		journal    = "/var/lib/nodeagent/journal.json"
		rival      = "/etc/systemd/logind.conf.d/~last.conf"
		reload     = "; systemctl kill --kill-whom=main -s HUP systemd-logind"
		graceful   = lab.KubeletDropInDir + "/20-graceful.conf"
		restart    = "; systemctl restart kubelet"
	)
	return []ailment{
		{"conntrack", api.CheckFailed, "nf_conntrack_acct=1", shell("echo 0 >"+accounting, "echo 1 >"+accounting)},
		{"proxy", api.CheckFailed, "traffic.kubeProxy", shell("systemctl stop kube-proxy", "systemctl start kube-proxy")},
		{"journal", api.CheckFailed, "damaged", shell("echo { >"+journal, "rm "+journal)},
		{"delay-cap", api.CheckFailed, "up to 2s", shell(
			`mkdir -p /etc/systemd/logind.conf.d; printf '[Login]\nInhibitDelayMaxSec=2\n' >`+rival+reload, "rm "+rival+reload)},
		{"lock", api.CheckFailed, "systemd-logind", shell("systemctl mask --now systemd-logind", "systemctl unmask systemd-logind; systemctl start systemd-logind")},
		{"prestop", api.CheckWarned, "default/web", func() func() {
			s.deploy(app{on: []int{1}})
			return func() { s.Kubectl("delete", "service/web", "deployment/web") }
		}},
		{"kubelet", api.CheckFailed, "default/sleeper", func() func() {
			s.runWorkloads(workloadSpec{name: "sleeper", on: []int{1}, edit: func(template *corev1.PodTemplateSpec) {
				template.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 1}}}
			}})
			return shell(`printf 'apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nshutdownGracePeriod: 4s\n' >`+graceful+restart,
				"rm "+graceful+restart)()
		}},
	}
}

func (s *stage) clusterAilments() []ailment {
	editRole := func(edit func([]rbacv1.PolicyRule) []rbacv1.PolicyRule) {
		roles := s.Clientset.RbacV1().ClusterRoles()
		role, err := roles.Get(s.t.Context(), "nodeagent", metav1.GetOptions{})
		if err == nil {
			role.Rules = edit(role.Rules)
			_, err = roles.Update(s.t.Context(), role, metav1.UpdateOptions{})
		}
		if err != nil {
			s.t.Fatal(err)
		}
	}
	return []ailment{
		{"rbac", api.CheckFailed, "may not create pods/eviction", func() func() {
			var whole []rbacv1.PolicyRule
			editRole(func(rules []rbacv1.PolicyRule) []rbacv1.PolicyRule {
				whole = slices.Clone(rules)
				return slices.DeleteFunc(rules, func(rule rbacv1.PolicyRule) bool { return slices.Contains(rule.Resources, "pods/eviction") })
			})
			return func() { editRole(func([]rbacv1.PolicyRule) []rbacv1.PolicyRule { return whole }) }
		}},
		{"balancers", api.CheckWarned, "announcing default/metal", func() func() {
			s.Apply("{apiVersion: v1, kind: Service, metadata: {name: metal, annotations: {metallb.io/ip-allocated-from-pool: first}}, " +
				"spec: {type: LoadBalancer, ports: [{port: 80}]}}")
			return func() { s.Kubectl("delete", "service", "metal") }
		}},
	}
}

func (a *account) ailments(hooked *awsfake.ASG) []ailment {
	instance := a.instance(1)
	move := func(from, to *awsfake.ASG) {
		from.Detach(instance)
		a.stage.eventually(patience, "the instance to leave its group", func() error {
			return unless(instance.LifecycleState() == "", "it is %s", instance.LifecycleState())
		})
		to.Add(instance)
	}
	return []ailment{
		{"metadata", api.CheckFailed, "--http-endpoint enabled", func() func() { return instance.FailMetadata(awsfake.SpotPath, http.StatusForbidden) }},
		{"iam", api.CheckFailed, "denied elasticloadbalancing:DescribeTags", func() func() { return a.Deny("elasticloadbalancing:DescribeTags") }},
		{"hook", api.CheckFailed, "put-lifecycle-hook --auto-scaling-group-name bare", func() func() {
			bare := a.AddASG(awsfake.ASGOptions{Name: "bare"})
			move(hooked, bare)
			return func() { move(bare, hooked) }
		}},
		{"balancers", api.CheckFailed, "connection-draining-enabled", func() func() {
			classic := a.AddClassic(awsfake.ClassicOptions{})
			classic.Seed(instance)
			return classic.Delete
		}},
		{"balancers", api.CheckFailed, "cuts connections 30 s after", func() func() {
			group := a.AddTargetGroup(awsfake.TargetGroupOptions{Attributes: map[string]string{awsfake.ResetAfterDelay: "true", awsfake.DeregistrationDelay: "30"}})
			group.Seed(instance.Target(webPort))
			return group.Delete
		}},
	}
}

// awaitDoctor waits until this is the node's only problem. The zero ailment wants every check passed.
func (s *stage) awaitDoctor(n *lab.Node, want ailment) (found api.Doctor) {
	s.t.Helper()
	var failed bool
	matches := func() bool {
		found, failed = askBySocket[api.Doctor](s, n, "doctor")
		problems := slices.DeleteFunc(slices.Clone(found.Checks), func(c api.Check) bool {
			return c.Result == api.CheckPassed || c.Result == api.CheckSkipped && want.check != ""
		})
		if want.check == "" || len(problems) != 1 {
			return want.check == "" && len(problems) == 0
		}
		got := problems[0]
		return got.Name == want.check && got.Result == want.result && got.Fix != "" && strings.Contains(got.Message+got.Fix, want.says)
	}
	began, ok := time.Now(), matches()
	for ; !ok && time.Since(began) < patience; ok = matches() {
		time.Sleep(2 * time.Second) // the agent refuses to be asked more often for long
	}
	var text strings.Builder
	if !ok || failed != (want.result == api.CheckFailed) {
		cli.Doctor(&text, found)
		s.t.Errorf("want %q to %s with %q; the command failed: %t, with\n%s", want.check, want.result, want.says, failed, &text)
	} else if want.check != "" {
		cli.Doctor(&text, api.Doctor{Node: n.Name, Checks: slices.DeleteFunc(slices.Clone(found.Checks), func(c api.Check) bool { return c.Fix == "" })})
		s.t.Logf("after %s:\n%s", time.Since(began).Round(100*time.Millisecond), &text)
	}
	return found
}

func TestCLIDoctorFindsEachFault(t *testing.T) {
	s := &stage{t: t}
	aws := s.startOnAWS(1)
	n := s.Node(1)
	s.countWrites()
	aws.AddTargetGroup(awsfake.TargetGroupOptions{}).Seed(aws.instance(1).Target(webPort))
	hooked := aws.autoScalingGroup(awsfake.ASGOptions{})
	s.installAgent("", aws.Env())

	healthy := s.awaitDoctor(n, ailment{})
	var text strings.Builder
	cli.Doctor(&text, healthy)
	t.Logf("a healthy node:\n%s", &text)
	before := s.writes()
	s.awaitDoctor(n, ailment{})
	if after := s.writes(); after[reviews] <= before[reviews] || after[otherWrites] != before[otherWrites] || after[eventWrites] != before[eventWrites] {
		t.Errorf("want questions about permissions and no write, but the counts went from %v to %v", before, after)
	}

	ailments := slices.Concat(s.clusterAilments(), aws.ailments(hooked), s.hostAilments(n))
	for _, a := range ailments {
		mend := a.cause()
		s.awaitDoctor(n, a)
		mend() // the next look shows that, as it allows no second problem
	}
	s.awaitDoctor(n, ailment{})
	for _, check := range healthy.Checks {
		// A last node's ports stay in service, so TestPoweroffWithHealthChecksThatGoOn has the warning of entrances.
		if check.Name != "entrances" && !slices.ContainsFunc(ailments, func(a ailment) bool {
			return a.check == check.Name && (a.result == api.CheckFailed || a.check == "prestop")
		}) {
			t.Errorf("the check %s is never seen to fail", check.Name)
		}
	}
	if writes := aws.writes(); len(writes) > 0 {
		t.Errorf("the cloud got %v", writes)
	}
}
