package apiserver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
)

// install applies the manifest, all but the DaemonSet, and waits until its policies are enforced.
func (s *server) install(ctx context.Context) error {
	manifest, err := readManifest()
	if err != nil {
		return err
	}
	if err := s.create(ctx, manifest); err != nil {
		return err
	}
	return s.awaitPolicies(ctx)
}

// Create stores the objects of a manifest, for all tests of the package.
func (*Cluster) Create(t *testing.T, manifest string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if err := shared.create(ctx, []byte(manifest)); err != nil {
		t.Fatal(err)
	}
}

func (s *server) create(ctx context.Context, manifest []byte) error {
	client, err := dynamic.NewForConfig(s.config)
	if err != nil {
		return err
	}
	for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(manifest)); ; {
		var object unstructured.Unstructured
		switch err := decoder.Decode(&object.Object); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case object.Object == nil || object.GetKind() == "DaemonSet":
			continue
		}
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		// The namespace appears a moment after the server is ready.
		if err := poll(ctx, func() error {
			_, err := client.Resource(resource).Namespace(object.GetNamespace()).Create(ctx, &object, metav1.CreateOptions{})
			return err
		}); err != nil {
			return fmt.Errorf("create the %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
}

// awaitPolicies tries the policy that the manifest binds last.
func (s *server) awaitPolicies(ctx context.Context) error {
	const last = "nodeagent-budgets"
	agent, err := kubernetes.NewForConfig(s.agent("any"))
	if err != nil {
		return err
	}
	return poll(ctx, func() error {
		budget := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: "any"}}
		_, err := agent.PolicyV1().PodDisruptionBudgets(AgentNamespace).Create(ctx, budget, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if answer := fmt.Sprint(err); !strings.Contains(answer, last) {
			return fmt.Errorf("the policy %s is not enforced: the answer was %s", last, answer)
		}
		return nil
	})
}

// readManifest looks upwards from the directory of the package under test.
func readManifest() ([]byte, error) {
	dir, err := os.Getwd()
	for ; err == nil; dir = filepath.Dir(dir) {
		manifest, err := os.ReadFile(filepath.Join(dir, "deploy", "daemonset.yaml"))
		if err == nil || dir == filepath.Dir(dir) {
			return manifest, err
		}
	}
	return nil, err
}
