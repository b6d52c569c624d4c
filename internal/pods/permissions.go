package pods

import (
	"iter"
	"path"
)

// ForeignPolicies yields the API group and resource of each kind of policy that a move looks for.
// Without leave to list them, no pod is replaced first, even where the kind does not exist.
func ForeignPolicies() iter.Seq2[string, string] {
	return func(yield func(group, resource string) bool) {
		for _, kind := range foreignPolicies {
			if !yield(path.Dir(kind.apiVersion), kind.resource) {
				return
			}
		}
	}
}
