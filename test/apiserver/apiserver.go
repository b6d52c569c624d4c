// Package apiserver gives unit tests a real API server, with the RBAC and the admission policies of
// deploy/daemonset.yaml, and the controllers of Deployments, ReplicaSets and PodDisruptionBudgets.
// There is no scheduler and no kubelet: a test binds pods and writes their status itself.
//
// It listens on loopback, and needs no root. The programs are those that the lab installs.
package apiserver

import (
	"context"
	"errors"
	"os"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// AgentNamespace is where the manifest installs the agent, and where it may write Leases.
const AgentNamespace = "kube-system"

var (
	shared      server
	startShared = sync.OnceValue(shared.start)
)

// Main is the TestMain of a package that calls New. It stops the server, if a test has started it.
func Main(m *testing.M) {
	defer shared.stop()
	m.Run()
}

// Cluster is one test's share of the server.
type Cluster struct {
	// Admin may do anything.
	Admin kubernetes.Interface
	// Namespace is the test's own. Node names are shared, so a test should derive its own from this.
	Namespace string
}

// New starts the server for the first test that asks. If the programs are not installed it skips the
// test, or fails it when CI is true.
func New(t *testing.T) *Cluster {
	t.Helper()
	if err := startShared(); errors.Is(err, errNotInstalled) && os.Getenv("CI") != "true" {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	namespace, err := shared.admin.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}, metav1.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return &Cluster{Admin: shared.admin, Namespace: namespace.Name}
}

// AdminConfig returns the credentials of Admin.
func (*Cluster) AdminConfig() *rest.Config { return rest.CopyConfig(shared.config) }

// Agent returns the credentials of the agent on a node.
func (*Cluster) Agent(node string) *rest.Config { return shared.agent(node) }
