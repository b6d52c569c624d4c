package aws_test

import (
	"encoding/json"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/nodeagent/nodeagent/internal/config"
)

type policy struct {
	Version   string `yaml:"Version"`
	Statement []struct {
		Sid       string                       `yaml:"Sid"`
		Effect    string                       `yaml:"Effect"`
		Action    []string                     `yaml:"Action"`
		Resource  string                       `yaml:"Resource"`
		Condition map[string]map[string]string `yaml:"Condition"`
	} `yaml:"Statement"`
}

type cloudFormation struct {
	Parameters map[string]struct {
		Default string `yaml:"Default"`
	} `yaml:"Parameters"`
	Resources map[string]struct {
		Properties struct {
			PolicyDocument      policy `yaml:"PolicyDocument"`
			LifecycleHookName   string `yaml:"LifecycleHookName"`
			LifecycleTransition string `yaml:"LifecycleTransition"`
			HeartbeatTimeout    string `yaml:"HeartbeatTimeout"`
			DefaultResult       string `yaml:"DefaultResult"`
		} `yaml:"Properties"`
	} `yaml:"Resources"`
}

// The templates narrow the policy to the place where they are applied.
var anywhere = strings.NewReplacer(
	"${AWS::Partition}", "aws", "${AWS::Region}", "*", "${AWS::AccountId}", "*",
	"${local.partition}", "aws", "${local.account}", "*")

func read(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return anywhere.Replace(string(data))
}

func parsePolicy(t *testing.T, text string) (p policy) {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&p); err != nil || len(p.Statement) == 0 {
		t.Fatalf("policy with %d statements: %v", len(p.Statement), err)
	}
	return p
}

func readCloudFormation(t *testing.T) (template cloudFormation) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(read(t, "cloudformation.yaml")), &template); err != nil {
		t.Fatal(err)
	}
	return template
}

func TestTheThreePoliciesAgree(t *testing.T) {
	want := parsePolicy(t, read(t, "iam-policy.json"))
	if got := readCloudFormation(t).Resources["Policy"].Properties.PolicyDocument; !reflect.DeepEqual(got, want) {
		t.Errorf("CloudFormation has\n%+v\nwant\n%+v", got, want)
	}
	_, encoded, _ := strings.Cut(read(t, "terraform/main.tf"), "jsonencode(")
	if got := parsePolicy(t, encoded); !reflect.DeepEqual(got, want) {
		t.Errorf("Terraform has\n%+v\nwant\n%+v", got, want)
	}
}

func TestTheHooksAgreeWithEachOtherAndTheAgent(t *testing.T) {
	want := [4]string{config.Default().AWS.LifecycleHook, "autoscaling:EC2_INSTANCE_TERMINATING", "120", "CONTINUE"}

	template := readCloudFormation(t)
	hook := template.Resources["Hook"].Properties
	got := [4]string{template.Parameters[hook.LifecycleHookName].Default, hook.LifecycleTransition, template.Parameters[hook.HeartbeatTimeout].Default, hook.DefaultResult}
	if got != want {
		t.Errorf("CloudFormation has %q, want %q", got, want)
	}

	terraform := read(t, "terraform/main.tf") + read(t, "terraform/variables.tf")
	var argument func(block, name string) string
	argument = func(block, name string) string {
		_, body, _ := strings.Cut(terraform, block)
		match := regexp.MustCompile(`(?m)^\s*` + name + `\s*= "?([^"\n]*)`).FindStringSubmatch(body)
		if match == nil {
			t.Fatalf("%s has no %s", block, name)
		}
		if variable, ok := strings.CutPrefix(match[1], "var."); ok {
			return argument(`variable "`+variable+`"`, "default")
		}
		return match[1]
	}
	for i, name := range []string{"name", "lifecycle_transition", "heartbeat_timeout", "default_result"} {
		got[i] = argument(`resource "aws_autoscaling_lifecycle_hook"`, name)
	}
	if got != want {
		t.Errorf("Terraform has %q, want %q", got, want)
	}
}
