package helm

import (
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/nodeagent/nodeagent/internal/pods"
)

// permissions are written as "VERB GROUP/RESOURCE". The core group is empty.
type permissions map[string]bool

func (r release) permissions(t *testing.T) permissions {
	t.Helper()
	granted := permissions{}
	for _, rule := range append(decode[rbacv1.ClusterRole](t, r, "ClusterRole/nodeagent").Rules, decode[rbacv1.Role](t, r, "Role/nodeagent").Rules...) {
		for _, group := range rule.APIGroups {
			for _, resource := range rule.Resources {
				for _, verb := range rule.Verbs {
					granted[verb+" "+group+"/"+resource] = true
				}
			}
		}
	}
	return granted
}

// verbsOf has what each method of a kube.Resource asks of the API server.
var verbsOf = map[string][]string{
	"Get": {"get"}, "Each": {"list"}, "List": {"list"}, "Count": {"list"}, "Cache": {"list", "watch"},
	"Create": {"create"}, "Update": {"update"}, "Patch": {"patch"}, "Delete": {"delete"},
}

var (
	// A field of kube.Client, such as: c.Claims = For[...](c, "v1", "persistentvolumeclaims")
	handlePattern = regexp.MustCompile(`c\.(\w+) = For\[.*\]\(c, "(?:(.*)/)?v\w+", "(\w+)"\)`)
	// A custom resource, which is only ever listed, such as: "eks.amazonaws.com/v1", "targetgroupbindings"
	customPattern = regexp.MustCompile(`"([a-z0-9.]+\.(?:io|org|aws|com))/v\w+", "([a-z]+)"\)?[}\n]`)
)

// agentSource is the text of every file of this module that the agent is built from.
func agentSource(t *testing.T) string {
	t.Helper()
	const format = `{{if and .Module .Module.Main}}{{range .GoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}{{end}}`
	cmd := exec.Command("go", "list", "-deps", "-f", format, "../../internal/agent")
	cmd.Env = append(os.Environ(), "GOOS=linux")
	paths, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	var source strings.Builder
	for path := range strings.Lines(string(paths)) {
		if path = strings.TrimSpace(path); path != "" {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			source.Write(text)
		}
	}
	return source.String()
}

// inUse finds calls by their text, such as Pods.Get. A handle that is kept under another name escapes it.
func inUse(source string) permissions {
	used := permissions{}
	handles := handlePattern.FindAllStringSubmatch(source, -1)
	source = handlePattern.ReplaceAllString(source, "")
	source = strings.ReplaceAll(source, "h.API.", "h.Leases.") // kube.LeaseHolder's name for the handle
	for _, handle := range handles {
		name, resource := handle[1], handle[2]+"/"+handle[3]
		calls := regexp.MustCompile(`\.(?i:` + name + `)\.([A-Z]\w+)(\(\w|,\n)`)
		for _, call := range calls.FindAllStringSubmatch(source, -1) {
			for _, verb := range verbsOf[call[1]] {
				used[verb+" "+resource] = true
			}
			if call[1] == "PatchStatus" {
				used["patch "+resource+"/status"] = true
			}
		}
	}
	for _, custom := range customPattern.FindAllStringSubmatch(source, -1) {
		used["list "+custom[1]+"/"+custom[2]] = true
	}
	for _, kind := range pods.ForeignPolicies {
		used["list "+kind.Group+"/"+kind.Resource] = true
	}
	if strings.Contains(source, ".KubeletConfig(") {
		used["get /nodes/configz"] = true
	}
	if strings.Contains(source, ".Evict(") {
		used["create /pods/eviction"] = true
	}
	return used
}

func TestRBACGrantsWhatTheCodeUsesAndNoMore(t *testing.T) {
	granted, used := render(t, "").permissions(t), inUse(agentSource(t))
	for permission := range granted {
		if !used[permission] {
			t.Errorf("the chart grants %q, and no call needs it", permission)
		}
	}
	for permission := range used {
		if !granted[permission] {
			t.Errorf("a call needs %q, and the chart does not grant it", permission)
		}
	}
}

func TestWritesOfEachProfile(t *testing.T) {
	const leases = " coordination.k8s.io/leases"
	observing := []string{"create /events", "patch /nodes", "patch /nodes/status"}
	for values, want := range map[string][]string{
		"config: {observeOnly: true}": observing,
		"profile: labelOnly":          append([]string{"create" + leases, "update" + leases, "delete" + leases}, observing...),
	} {
		got := slices.DeleteFunc(slices.Sorted(maps.Keys(render(t, values).permissions(t))), func(permission string) bool {
			return slices.Contains([]string{"get", "list", "watch"}, strings.Fields(permission)[0])
		})
		if slices.Sort(want); !slices.Equal(got, want) {
			t.Errorf("%s may %q, want %q", values, got, want)
		}
	}
}
