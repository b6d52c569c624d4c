//go:build lab

package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The kinds of write that countWrites tells apart. Each is the name of a flow schema.
const (
	// reviews are questions about permissions, which the server does not store.
	reviews         = "agent-reviews"
	eventWrites     = "agent-events"
	conditionWrites = "agent-conditions"
	otherWrites     = "agent-others"
)

// countWrites has the API server itself count the agents' writes, refused and dry ones too, by
// giving each kind a flow schema.
func (s *stage) countWrites() {
	s.t.Helper()
	for i, kind := range [][2]string{{reviews, "selfsubjectaccessreviews"}, {eventWrites, "events"}, {conditionWrites, "nodes/status"}, {otherWrites, "*"}} {
		s.Apply(fmt.Sprintf(`
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: %s}
spec:
  matchingPrecedence: %d
  priorityLevelConfiguration: {name: workload-high}
  rules:
    - subjects: [{kind: ServiceAccount, serviceAccount: {namespace: kube-system, name: nodeagent}}]
      resourceRules:
        - {verbs: [create, update, patch, delete, deletecollection], apiGroups: ["*"], resources: [%q], namespaces: ["*"], clusterScope: true}
`, kind[0], 10+i, kind[1]))
	}
	s.eventually(patience, "the flow schemas to be in force", func() error {
		status := s.Kubectl("get", "flowschema", otherWrites, "-o", "jsonpath={.status.conditions}")
		return unless(status != "", "the last has no status")
	})
}

var dispatched = regexp.MustCompile(`apiserver_flowcontrol_dispatched_requests_total\{flow_schema="(agent-\w+)".*\} (\d+)`)

func (s *stage) writes() map[string]int {
	s.t.Helper()
	counts := map[string]int{}
	for _, match := range dispatched.FindAllStringSubmatch(s.Kubectl("get", "--raw", "/metrics"), -1) {
		counts[match[1]], _ = strconv.Atoi(match[2])
	}
	return counts
}

// writes returns the cloud's calls so far that are no reads.
func (a *account) writes() (actions []string) {
	for _, call := range a.Calls() {
		actions = append(actions, call.Action)
	}
	return slices.DeleteFunc(actions, func(action string) bool { return strings.Contains(action, ":Describe") })
}
