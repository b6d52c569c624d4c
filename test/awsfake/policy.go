package awsfake

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// SetPolicy enforces an IAM policy document on every caller in Account; empty allows everything.
// It understands Allow and Deny, actions and resources with wildcards, and StringEquals, StringLike
// and Null on resource tags and aws:RequestedRegion. Anything else fails the test.
func (c *Cloud) SetPolicy(document string) {
	c.t.Helper()
	var p *policy
	if document != "" {
		var err error
		if p, err = parsePolicy(document); err != nil {
			c.t.Fatalf("awsfake: policy: %v", err)
		}
	}
	defer c.lock()()
	c.policy = p
}

type policy struct {
	Version, ID string
	Statement   oneOrMany[statement]
}

type statement struct {
	Sid, Effect      string
	Action, Resource oneOrMany[string]
	Condition        map[string]map[string]oneOrMany[string]
}

type oneOrMany[T any] []T

func (m *oneOrMany[T]) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	return decodeStrictly(string(data), (*[]T)(m))
}

func decodeStrictly[T any](document string, into *T) error {
	decoder := json.NewDecoder(strings.NewReader(document))
	decoder.DisallowUnknownFields()
	return decoder.Decode(into)
}

func parsePolicy(document string) (*policy, error) {
	var p policy
	if err := decodeStrictly(document, &p); err != nil {
		return nil, err
	}
	for _, s := range p.Statement {
		if s.Effect != "Allow" && s.Effect != "Deny" || len(s.Action) == 0 || len(s.Resource) == 0 {
			return nil, errors.New("a statement needs an Effect of Allow or Deny, an Action and a Resource")
		}
		for operator, tests := range s.Condition {
			if !slices.Contains([]string{"StringEquals", "StringLike", "Null"}, operator) {
				return nil, fmt.Errorf("the condition operator %s is not supported", operator)
			}
			for key := range tests {
				if key != "aws:RequestedRegion" && !strings.Contains(key, ":ResourceTag/") {
					return nil, fmt.Errorf("the condition key %s is not supported", key)
				}
			}
		}
	}
	return &p, nil
}

func (c *Cloud) authorize(caller *credential, call Call, tags map[string]string) *apiError {
	if c.policy == nil || caller == nil || caller.account() != Account || call.Action == "sts:GetCallerIdentity" {
		return nil
	}
	keys := map[string]string{"aws:RequestedRegion": c.Region()}
	if resource := iamResource(call); resource != "*" {
		prefix, _, _ := strings.Cut(call.Action, ":")
		for key, value := range tags {
			keys["aws:ResourceTag/"+key], keys[prefix+":ResourceTag/"+key] = value, value
		}
	}
	if !c.policy.allows(call.Action, iamResource(call), keys) {
		return accessDenied(caller, call)
	}
	return nil
}

// iamResource is "*" for reads, which IAM cannot limit to a resource.
func iamResource(call Call) string {
	if strings.Contains(call.Action, ":Describe") {
		return "*"
	}
	return call.Resource
}

func accessDenied(caller *credential, call Call) *apiError {
	if caller == nil {
		return forbid("AccessDenied", "Not authorized to perform %s", call.Action)
	}
	var on string
	if iamResource(call) != "*" {
		on = " on resource: " + call.Resource
	}
	return forbid("AccessDenied", "User: %s is not authorized to perform: %s%s because no identity-based policy allows the %[2]s action",
		caller.sessionARN(), call.Action, on)
}

func (p *policy) allows(action, resource string, keys map[string]string) bool {
	allowed := false
	for _, s := range p.Statement {
		if matchesAction(s.Action, action) && matchesAny(s.Resource, resource) && s.holds(keys) {
			if s.Effect == "Deny" {
				return false
			}
			allowed = true
		}
	}
	return allowed
}

func (s statement) holds(keys map[string]string) bool {
	for operator, tests := range s.Condition {
		for key, wanted := range tests {
			value, present := keys[key]
			var ok bool
			switch operator {
			case "StringEquals":
				ok = present && slices.Contains(wanted, value)
			case "StringLike":
				ok = present && matchesAny(wanted, value)
			case "Null":
				ok = slices.Contains(wanted, fmt.Sprint(!present))
			}
			if !ok {
				return false
			}
		}
	}
	return true
}

func matchesAction(patterns []string, action string) bool {
	return slices.ContainsFunc(patterns, func(p string) bool { return matches(strings.ToLower(p), strings.ToLower(action)) })
}

func matchesAny(patterns []string, s string) bool {
	return slices.ContainsFunc(patterns, func(p string) bool { return matches(p, s) })
}

// matches applies IAM's wildcards. Unlike path.Match's, its * crosses slashes.
func matches(pattern, s string) bool {
	p, i, star, resume := 0, 0, -1, 0
	for i < len(s) {
		switch {
		case p < len(pattern) && pattern[p] == '*':
			star, resume = p, i
			p++
		case p < len(pattern) && (pattern[p] == '?' || pattern[p] == s[i]):
			p, i = p+1, i+1
		case star >= 0:
			resume++
			p, i = star+1, resume
		default:
			return false
		}
	}
	return strings.Trim(pattern[p:], "*") == ""
}
