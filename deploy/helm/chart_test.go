package helm

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/nodeagent/nodeagent/internal/config"
)

// release has the text of each object that the chart renders, by "Kind/name".
type release map[string]string

func template(t *testing.T, values string, flags ...string) (string, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "values.yaml")
	if err := os.WriteFile(path, []byte(values), 0o600); err != nil {
		t.Fatal(err)
	}
	return script("helm.sh", append([]string{"template", "any", "nodeagent", "--namespace=agents", "--kube-version=1.34.0", "--values=" + path}, flags...)...)
}

func render(t *testing.T, values string) release {
	t.Helper()
	text, err := template(t, values)
	if err != nil {
		t.Fatal(err)
	}
	objects := release{}
	for document := range strings.SplitSeq(text, "\n---\n") {
		var object metav1.PartialObjectMetadata
		if err := yaml.Unmarshal([]byte(document), &object); err != nil {
			t.Fatalf("%v in\n%s", err, document)
		}
		objects[object.Kind+"/"+object.Name] = document
	}
	return objects
}

// decode refuses a field that the type lacks.
func decode[T any](t *testing.T, r release, key string) (object T) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(r[key]), &object); err != nil || r[key] == "" {
		t.Fatalf("%s is missing or wrong: %v", key, err)
	}
	return object
}

func (r release) pod(t *testing.T) corev1.PodTemplateSpec {
	t.Helper()
	return decode[appsv1.DaemonSet](t, r, "DaemonSet/nodeagent").Spec.Template
}

// settings are what the agent makes of the chart's file.
func (r release) settings(t *testing.T) config.Config {
	t.Helper()
	settings, err := config.Read("", strings.NewReader(r.pod(t).Annotations["nodeagent/config"]))
	if err != nil {
		t.Fatal(err)
	}
	return settings
}

const manyValues = `
image: {repository: "example.com:5000/a", tag: 7, pullSecrets: [pull]}
config: {listen: "[::1]:999", timeout: 90s, webhook: {format: slack}, traffic: {hostPorts: [443]}}
env: [{name: A, value: "{{ b }}: #"}]
serviceAccount: {annotations: {role: "arn:x"}}
resources: {agent: {limits: {memory: 1Gi}}}
nodeSelector: {pool: web}
tolerations: [{key: a}]
bottlerocket: true
kubelet: {configDir: /etc/kubelet.d}
webhook: {secretName: hook, key: slack}
podMonitor: {enabled: true}
prometheusRule: {enabled: true}
`

func TestValuesReachThePod(t *testing.T) {
	r := render(t, manyValues)
	pod, settings := r.pod(t).Spec, r.settings(t)
	agent := pod.Containers[0]
	mountOf := func(wanted func(corev1.Volume) bool) string {
		for _, mount := range agent.VolumeMounts {
			if slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name && wanted(v) }) {
				return mount.MountPath
			}
		}
		return ""
	}
	secret := mountOf(func(v corev1.Volume) bool {
		return v.Secret != nil && v.Secret.SecretName == "hook" && v.Secret.Items[0] == corev1.KeyToPath{Key: "slack", Path: "url"}
	})
	for what, ok := range map[string]bool{
		"image":          agent.Image == "example.com:5000/a:7" && pod.Containers[1].Image == agent.Image && pod.ImagePullSecrets[0].Name == "pull",
		"config":         settings.Timeout.Seconds() == 90 && slices.Equal(settings.Traffic.HostPorts, []uint16{443}),
		"config.listen":  agent.ReadinessProbe.HTTPGet.Host == "::1" && agent.ReadinessProbe.HTTPGet.Port.IntVal == 999,
		"env":            slices.Contains(agent.Env, corev1.EnvVar{Name: "A", Value: "{{ b }}: #"}),
		"serviceAccount": decode[corev1.ServiceAccount](t, r, "ServiceAccount/nodeagent").Annotations["role"] == "arn:x",
		"resources":      agent.Resources.Limits.Memory().String() == "1Gi",
		"nodeSelector":   pod.NodeSelector["pool"] == "web" && pod.NodeSelector[corev1.LabelOSStable] == "linux",
		"tolerations":    len(pod.Tolerations) == 1 && pod.Tolerations[0].Key == "a",
		"bottlerocket":   agent.SecurityContext.Privileged == nil && agent.SecurityContext.SELinuxOptions.Type == "super_t",
		"kubelet":        mountOf(func(v corev1.Volume) bool { return v.HostPath != nil && v.HostPath.Path == "/etc/kubelet.d" }) != "",
		"webhook":        settings.Webhook == config.Webhook{URLFile: secret + "/url", Format: "slack"},
		"podMonitor":     settings.Metrics.Listen == ":10287",
	} {
		if !ok {
			t.Errorf("the value %s had no effect", what)
		}
	}
	for _, container := range pod.Containers {
		if len(container.Ports) > 0 {
			t.Errorf("%s declares a port, so an update cannot start a second pod on the node", container.Name)
		}
	}
	for key, text := range r {
		if strings.Contains(text, "kube-system") {
			t.Errorf("%s ignores the release's namespace", key)
		}
	}
}

func TestPodsRollWhenTheSettingsChange(t *testing.T) {
	if reflect.DeepEqual(render(t, "config: {timeout: 1m}").pod(t), render(t, "config: {timeout: 2m}").pod(t)) {
		t.Error("the pod is the same with both")
	}
}

func TestLabelOnlyTurnsOffWhatWrites(t *testing.T) {
	s := render(t, "{profile: labelOnly, config: {aws: {clusterName: a}}}").settings(t)
	if s.Pods.Move || s.AWS.LoadBalancers || s.AWS.AutoScaling || s.GCP.EndpointGroups || s.AWS.ClusterName != "a" {
		t.Errorf("the settings are %+v", s)
	}
}

func TestBadValuesAreRefused(t *testing.T) {
	for values, want := range map[string]string{
		"podMoniter: {enabled: true}":                               "podMoniter",
		"profile: none":                                             "labelOnly",
		"config: {observeOnly: 'yes'}":                              "observeOnly",
		"config: {listen: localhost}":                               "listen",
		"kubelet: {configDir: etc}":                                 "configDir",
		"webhook: {secretName: 'https://example.com'}":              "secretName",
		"{profile: labelOnly, config: {pods: {move: true}}}":        "rules out config.pods.move",
		"{profile: labelOnly, config: {haproxy: {instances: [a]}}}": "rules out config.haproxy.instances",
	} {
		if _, err := template(t, values); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: want an error about %s, got %v", values, want, err)
		}
	}
}

// loosely decodes into a type that has only some of the fields, and no tags.
func loosely[T any](text string, into *T) error {
	return yaml.NewYAMLToJSONDecoder(strings.NewReader(text)).Decode(into)
}

func TestMonitoring(t *testing.T) {
	r := render(t, "{podMonitor: {enabled: true}, prometheusRule: {enabled: true}, config: {metrics: {listen: ':999'}}}")
	type rules struct {
		Groups []struct {
			Rules []struct{ Alert, Expr string }
		}
	}
	var shipped rules
	var rule struct{ Spec rules }
	var monitor struct {
		Spec struct {
			PodMetricsEndpoints []struct {
				Relabelings []struct{ Regex, TargetLabel, Replacement string }
			}
		}
	}
	alerts, err := os.ReadFile("../monitoring/alerts.yaml")
	for _, err := range []error{err, loosely(string(alerts), &shipped),
		loosely(r["PrometheusRule/nodeagent"], &rule), loosely(r["PodMonitor/nodeagent"], &monitor)} {
		if err != nil {
			t.Fatal(err)
		}
	}
	if len(shipped.Groups) == 0 || !reflect.DeepEqual(rule.Spec, shipped) {
		t.Errorf("the PrometheusRule has %+v, want %+v", rule.Spec, shipped)
	}
	for podIP, want := range map[string]string{"10.0.0.1": "10.0.0.1:999", "fd00::1": "[fd00::1]:999"} {
		address := podIP
		for _, relabel := range monitor.Spec.PodMetricsEndpoints[0].Relabelings {
			if pattern := regexp.MustCompile("^(?:" + relabel.Regex + ")$"); relabel.TargetLabel == "__address__" && pattern.MatchString(podIP) {
				address = pattern.ReplaceAllString(podIP, relabel.Replacement)
			}
		}
		if address != want {
			t.Errorf("Prometheus would scrape %s, want %s", address, want)
		}
	}
}

func TestThePolicyIsInstalledWhereItIsServedAndAnswered(t *testing.T) {
	const beta = "--api-versions=admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy"
	for values, want := range map[string]string{
		"": "port: 10288", "config: {preStop: {port: 999}}": "port: 999",
		"holdPods: false": "", "profile: labelOnly": "", "config: {observeOnly: true}": "", "config: {preStop: {enabled: false}}": "",
	} {
		text, err := template(t, values, beta)
		if err != nil || strings.Contains(text, "v1beta1\nkind: MutatingAdmissionPolicy\n") != (want != "") || !strings.Contains(text, want) {
			t.Errorf("%q: want a policy with %q, or none for nothing: %v", values, want, err)
		}
	}
	if render(t, "")["MutatingAdmissionPolicy/nodeagent-hold-pods"] != "" {
		t.Error("it is installed where the API is not served")
	}
}
