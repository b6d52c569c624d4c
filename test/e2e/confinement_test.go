//go:build lab

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/test/lab"
)

// write is one request. It is sent as a dry run, which passes through admission like any other.
type write struct {
	method, path, body string
	// refusal is part of the answer that an agent on n1 must get. With none, the request must succeed.
	refusal string
}

const (
	ownNode, otherNode = "/api/v1/nodes/n1", "/api/v1/nodes/n2"
	podsPath           = "/api/v1/namespaces/default/pods/"
	eventsPath         = "/api/v1/namespaces/default/events"
	budgetsPath        = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
	leasesPath         = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"

	cordonPatch    = `{"spec":{"unschedulable":true},"metadata":{"annotations":{"nodeagent/cordoned":"now"}}}`
	exclusionPatch = `{"metadata":{"labels":{"node.kubernetes.io/exclude-from-external-load-balancers":"true"}}}`
	markPatch      = `{"metadata":{"annotations":{"nodeagent/mark":"x"}}}`
	notReadyPatch  = `{"metadata":{"annotations":{"nodeagent/not-ready":"now"}},"status":{"conditions":[{"type":"Ready","status":"False"}]}}`
	detachPatch    = `{"metadata":{"labels":{"app":null,"nodeagent/detached":"true"},"annotations":{"nodeagent/detached":"{}"},` +
		`"ownerReferences":[{"apiVersion":"apps/v1","kind":"ReplicaSet","name":"web","uid":"1"}]}}`

	evictionLabel = `"nodeagent/eviction":""`

	byRBAC = "cannot"
)

func conditionPatch(kind string) string {
	return fmt.Sprintf(`{"status":{"conditions":[{"type":%q,"status":"True","reason":"Test"}]}}`, kind)
}

func named(name string) string { return fmt.Sprintf(`{"metadata":{"name":%q}}`, name) }

func eventFrom(component, host, kind, name string) string {
	return fmt.Sprintf(`{"metadata":{"generateName":"nodeagent-"},"source":{"component":%q,"host":%q},`+
		`"involvedObject":{"kind":%q,"name":%q,"namespace":"default"}}`, component, host, kind, name)
}

func holdOf(name string, uid types.UID, selector string) string {
	return fmt.Sprintf(`{"apiVersion":"policy/v1","kind":"PodDisruptionBudget","metadata":{"name":%q,`+
		`"ownerReferences":[{"apiVersion":"v1","kind":"Pod","name":"on-n1","uid":%q}]},"spec":{"minAvailable":1,"selector":%s}}`, name, uid, selector)
}

// evictionOf takes the labels and the delete options as the members of a JSON object.
func evictionOf(pod, labels, options, refusal string) write {
	return write{"POST", podsPath + pod + "/eviction", fmt.Sprintf(
		`{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":%q,"labels":{%s}},"deleteOptions":{%s}}`, pod, labels, options), refusal}
}

func nodeWrites() []write {
	const notOwn, notItsField, notItsCondition = "only its own Node", "only its Node's", "only its own conditions"
	return []write{
		{"PATCH", ownNode, cordonPatch, ""},
		{"PATCH", ownNode, exclusionPatch, ""},
		{"PATCH", ownNode + "/status", conditionPatch(api.ConditionProtected), ""},
		{"PATCH", ownNode + "/status", conditionPatch(api.ConditionDraining), ""},
		{"PATCH", ownNode + "/status", conditionPatch(api.ConditionDrained), ""},
		{"PATCH", otherNode, cordonPatch, notOwn},
		{"PATCH", otherNode, markPatch, notOwn},
		{"PATCH", otherNode + "/status", conditionPatch(api.ConditionDrained), notOwn},
		{"PATCH", ownNode, `{"metadata":{"labels":{"pool":"other"}}}`, notItsField},
		{"PATCH", ownNode, `{"metadata":{"labels":{"pool":null}}}`, notItsField},
		{"PATCH", ownNode, `{"metadata":{"annotations":{"example.com/a":"b"}}}`, notItsField},
		{"PATCH", ownNode, `{"metadata":{"finalizers":["example.com/a"]}}`, notItsField},
		{"PATCH", ownNode, `{"spec":{"taints":[{"key":"a","effect":"NoExecute"}]}}`, notItsField},
		{"PATCH", ownNode, `{"spec":{"providerID":"aws:///a/i-1"}}`, notItsField},
		{"PATCH", ownNode + "/status", `{"metadata":{"labels":{"pool":"other"}}}`, notItsField},
		{"PATCH", ownNode + "/status", conditionPatch("Ready"), notItsCondition},
		{"PATCH", ownNode + "/status", conditionPatch("New"), notItsCondition},
		{"PATCH", ownNode + "/status", `{"status":{"conditions":null}}`, notItsCondition},
		{"PATCH", ownNode + "/status", `{"status":{"addresses":[{"type":"InternalIP","address":"192.0.2.1"}]}}`, notItsCondition},
		{"DELETE", ownNode, "", byRBAC},
	}
}

func podWrites(own types.UID) []write {
	const notOwn, notItsField, notAHold = "only the pods of its own node", "only a pod's labels", "only the budgets by which"
	const notItsStatus = "only the condition Ready"
	hold, held := "nodeagent-"+string(own), fmt.Sprintf(`{"matchLabels":{"nodeagent/held":%q}}`, own)
	return []write{
		{"PATCH", podsPath + "on-n1", detachPatch, ""},
		{"DELETE", podsPath + "on-n1", "", ""},
		{"PATCH", podsPath + "on-n1/status", notReadyPatch, ""},
		{"PATCH", podsPath + "on-n2/status", notReadyPatch, notOwn},
		{"PATCH", podsPath + "on-n1/status", conditionPatch("ContainersReady"), notItsStatus},
		{"PATCH", podsPath + "on-n1/status", `{"status":{"podIP":"192.0.2.1"}}`, notItsStatus},
		{"PATCH", podsPath + "on-n1/status", `{"metadata":{"labels":{"app":"other"}}}`, notItsStatus},
		{"PATCH", podsPath + "on-n1/status", `{"metadata":{"annotations":{"example.com/a":"b"}}}`, notItsStatus},
		evictionOf("on-n1", evictionLabel, "", ""),
		evictionOf("on-n1", "", `"dryRun":["All"]`, ""),
		evictionOf("on-n2", evictionLabel, "", notOwn),
		evictionOf("unscheduled", evictionLabel, "", notOwn),
		{"PATCH", podsPath + "on-n2", detachPatch, notOwn},
		{"DELETE", podsPath + "on-n2", "", notOwn},
		{"DELETE", podsPath + "unscheduled", "", notOwn},
		{"PATCH", podsPath + "on-n1", `{"spec":{"containers":[{"name":"app","image":"other"}]}}`, notItsField},
		{"PATCH", podsPath + "on-n1", `{"metadata":{"annotations":{"example.com/a":"b"}}}`, notItsField},
		{"PATCH", podsPath + "on-n1", `{"metadata":{"finalizers":["example.com/a"]}}`, notItsField},
		{"POST", "/apis/policy/v1/namespaces/kube-public/poddisruptionbudgets", holdOf(hold, own, held), ""},
		{"DELETE", budgetsPath + "/" + hold, "", ""},
		{"POST", budgetsPath, holdOf("other", own, held), notAHold},
		{"POST", budgetsPath, holdOf("nodeagent-1", "1", `{}`), notAHold},
		{"DELETE", budgetsPath + "/web", "", notAHold},
	}
}

func leaseAndEventWrites() []write {
	const notItsLease, notItsEvent = "only Leases named", "only Events in its own name"
	return []write{
		{"POST", leasesPath, named("nodeagent-turn-1"), ""},
		{"PUT", leasesPath + "/nodeagent-turn-0", "", ""},
		{"DELETE", leasesPath + "/nodeagent-turn-0", "", ""},
		{"POST", leasesPath, named("kube-controller-manager"), notItsLease},
		{"PUT", leasesPath + "/kube-scheduler", "", notItsLease},
		{"DELETE", leasesPath + "/kube-scheduler", "", notItsLease},
		{"POST", "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases", named("nodeagent-a"), byRBAC},
		{"POST", eventsPath, eventFrom("nodeagent", "n1", "Node", "n1"), ""},
		{"POST", eventsPath, eventFrom("nodeagent", "n1", "Pod", "on-n1"), ""},
		{"POST", eventsPath, eventFrom("nodeagent", "n1", "Node", "n2"), notItsEvent},
		{"POST", eventsPath, eventFrom("nodeagent", "n2", "Pod", "on-n2"), notItsEvent},
		{"POST", eventsPath, eventFrom("kubelet", "n1", "Node", "n1"), notItsEvent},
	}
}

// try sends a write. A PUT sends the object back as it is.
func (s *stage) try(as *kubernetes.Clientset, w write) error {
	body, contentType := []byte(w.body), "application/json"
	switch w.method {
	case "PATCH":
		contentType = string(types.StrategicMergePatchType)
	case "PUT":
		var err error
		if body, err = s.Clientset.RESTClient().Get().AbsPath(w.path).DoRaw(s.t.Context()); err != nil {
			return err
		}
	}
	return as.RESTClient().Verb(w.method).AbsPath(w.path).Param("dryRun", metav1.DryRunAll).
		SetHeader("Content-Type", contentType).Body(body).Do(s.t.Context()).Error()
}

func (s *stage) check(as *kubernetes.Clientset, w write) error {
	err := s.try(as, w)
	return unless(w.refusal == "" && err == nil || w.refusal != "" && apierrors.IsForbidden(err) && strings.Contains(err.Error(), w.refusal),
		"%s %s %s: want the refusal %q, got %v", w.method, w.path, w.body, w.refusal, err)
}

func (s *stage) wantAnswers(who string, as *kubernetes.Clientset, writes ...write) {
	s.t.Helper()
	for _, w := range writes {
		if err := s.check(as, w); err != nil {
			s.t.Errorf("%s: %v", who, err)
		}
	}
}

// awaitAnswers gives the API server the second that it takes to load a policy.
func (s *stage) awaitAnswers(as *kubernetes.Clientset, writes ...write) {
	s.t.Helper()
	for _, w := range writes {
		s.eventually(patience, "the permissions to change", func() error { return s.check(as, w) })
	}
}

func (s *stage) createPod(namespace, name, node, account string) *corev1.Pod {
	s.t.Helper()
	pod, err := s.Clientset.CoreV1().Pods(namespace).Create(s.t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": "web"}},
		Spec:       corev1.PodSpec{NodeName: node, ServiceAccountName: account, Containers: []corev1.Container{{Name: "app", Image: lab.BackendImage}}},
	}, metav1.CreateOptions{})
	if err != nil {
		s.t.Fatal(err)
	}
	return pod
}

// withAgentToken uses a token like the one that kubelet gives to the pod, or with nil one that is bound to none.
func (s *stage) withAgentToken(pod *corev1.Pod) *kubernetes.Clientset {
	s.t.Helper()
	request := &authenticationv1.TokenRequest{}
	if pod != nil {
		request.Spec.BoundObjectRef = &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}
	}
	reply, err := s.Clientset.CoreV1().ServiceAccounts("kube-system").CreateToken(s.t.Context(), "nodeagent", request, metav1.CreateOptions{})
	if err != nil {
		s.t.Fatal(err)
	}
	config := rest.CopyConfig(s.RESTConfig)
	config.BearerToken = reply.Status.Token
	return kubernetes.NewForConfigOrDie(config)
}

func (s *stage) asUser(name string, groups ...string) *kubernetes.Clientset {
	config := rest.CopyConfig(s.RESTConfig)
	config.Impersonate = rest.ImpersonationConfig{UserName: name, Groups: groups}
	return kubernetes.NewForConfigOrDie(config)
}

// startWithPermissions starts a control plane with the chart's permissions, and returns a client with n1's token.
// No kubelet is needed, as only the API server's answers count.
func (s *stage) startWithPermissions(values string) *kubernetes.Clientset {
	s.t.Helper()
	s.Cluster = lab.StartControlPlane(s.t)
	for _, name := range []string{"n1", "n2"} {
		s.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Node, metadata: {name: %s, labels: {pool: web}},
			status: {conditions: [{type: Ready, status: "True"}, {type: DiskPressure, status: "False"}]}}`, name))
	}
	s.setPermissions(values)
	return s.withAgentToken(s.createPod("kube-system", "agent", "n1", "nodeagent"))
}

func (s *stage) setPermissions(values string) {
	s.t.Helper()
	s.helm("upgrade", "--install", "nodeagent", chartDir, "-n", "kube-system", "--set", "daemonSet=false,"+values)
}

func TestConfinement(t *testing.T) {
	s := &stage{t: t}
	agent := s.startWithPermissions("admissionPolicy.enabled=false")
	own := s.createPod("default", "on-n1", "n1", "").UID
	s.createPod("default", "on-n2", "n2", "")
	s.createPod("default", "unscheduled", "", "")
	s.budget("web", "other", "minAvailable: 1")
	s.Apply(holdOf("nodeagent-"+string(own), own, fmt.Sprintf(`{"matchLabels":{"nodeagent/held":%q}}`, own)))
	for _, name := range []string{"kube-scheduler", "nodeagent-turn-0"} {
		s.Apply("{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {namespace: kube-system, name: " + name + "}}")
	}
	writes := append(append(nodeWrites(), podWrites(own)...), leaseAndEventWrites()...)
	var allowed, withoutPolicy []write
	for _, w := range writes {
		if w.refusal == "" {
			allowed = append(allowed, w)
		}
		if w.refusal != byRBAC {
			withoutPolicy = append(withoutPolicy, write{w.method, w.path, w.body, ""})
		}
	}
	host := s.asUser("nodeagent:n1", "nodeagent")
	s.wantAnswers("the control, with no policy", agent, withoutPolicy...)
	s.wantAnswers("host mode, not asked for", host, write{"PATCH", ownNode, cordonPatch, byRBAC})

	for _, values := range []string{"hostMode=false", "hostMode=true"} {
		s.setPermissions("admissionPolicy.evictions=true," + values)
		s.awaitAnswers(agent, writes...)
		s.wantAnswers("another user", s.asUser("nodeagent:n1", "system:masters"), withoutPolicy...)
		for _, w := range allowed {
			s.wantAnswers("a token bound to no pod", s.withAgentToken(nil), write{w.method, w.path, w.body, "denied request"})
		}
	}
	s.awaitAnswers(host, writes...)
	s.wantAnswers("a member of the group with no node", s.asUser("somebody", "nodeagent"), write{"PATCH", ownNode, cordonPatch, "name no node"})
	// A dry run needs no label, so this one is real.
	unlabelled := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "on-n2"}}
	if err := agent.CoreV1().Pods("default").EvictV1(t.Context(), unlabelled); !strings.Contains(fmt.Sprint(err), "needs the label") {
		t.Errorf("an Eviction with no label got %v", err)
	}
	if warnings := s.Kubectl("get", "validatingadmissionpolicies", "-o", "jsonpath={..expressionWarnings}"); warnings != "" {
		t.Errorf("the policies have type errors: %s", warnings)
	}

	s.setPermissions("config.observeOnly=true")
	s.awaitAnswers(agent,
		write{"PATCH", ownNode, cordonPatch, "only its Node's annotations"},
		write{"PATCH", ownNode, exclusionPatch, "only its Node's annotations"},
		write{"PATCH", ownNode, markPatch, ""},
		write{"PATCH", ownNode + "/status", conditionPatch(api.ConditionProtected), ""},
		write{"POST", eventsPath, eventFrom("nodeagent", "n1", "Node", "n1"), ""},
		write{"POST", leasesPath, named("nodeagent-turn-1"), byRBAC},
		write{"DELETE", podsPath + "on-n1", "", byRBAC})
}

// It logs what the check costs, beside another user's eviction of the same pod.
func TestConfinementAmongManyPods(t *testing.T) {
	const pods, tries = 1000, 20
	s := &stage{t: t}
	agent := s.startWithPermissions("admissionPolicy.evictions=true")
	s.createPod("default", "on-n1", "n1", "")
	for i := range pods - 1 {
		s.createPod("default", fmt.Sprint("on-n2-", i), "n2", "")
	}
	s.awaitAnswers(agent, evictionOf(fmt.Sprint("on-n2-", pods-2), evictionLabel, "", "only the pods of its own node"))
	mean := func(as *kubernetes.Clientset, labels string) time.Duration {
		began := time.Now()
		for range tries {
			s.wantAnswers("among many pods", as, evictionOf("on-n1", labels, "", ""))
		}
		return time.Since(began) / tries
	}
	t.Logf("among %d pods, an agent's eviction takes %s and another user's %s", pods, mean(agent, evictionLabel), mean(s.Clientset, ""))
}
