package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	pollInterval = 100 * time.Millisecond
	startTimeout = 2 * time.Minute
)

// Eventually calls check until it returns nil. After timeout it fails the test, with what was awaited and the last error.
func Eventually(t testing.TB, timeout time.Duration, what string, check func() error) {
	t.Helper()
	if err := poll(timeout, check); err != nil {
		t.Fatalf("waited %s for %s: %v", timeout, what, err)
	}
}

func poll(timeout time.Duration, check func() error) error {
	deadline := time.Now().Add(timeout)
	for {
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pollInterval)
	}
}

func pollAPI(check func(context.Context) error) error {
	return poll(startTimeout, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		return check(ctx)
	})
}

// waitForNamespaces waits for what every pod needs: a service account and the cluster's certificate.
func (c *Cluster) waitForNamespaces() error {
	core := c.Clientset.CoreV1()
	return pollAPI(func(ctx context.Context) error {
		for _, namespace := range []string{metav1.NamespaceDefault, metav1.NamespaceSystem} {
			_, accountErr := core.ServiceAccounts(namespace).Get(ctx, "default", metav1.GetOptions{})
			_, certErr := core.ConfigMaps(namespace).Get(ctx, "kube-root-ca.crt", metav1.GetOptions{})
			if err := errors.Join(accountErr, certErr); err != nil {
				return fmt.Errorf("the controller manager did not start: %w", err)
			}
		}
		return nil
	})
}

func (n *Node) waitReady() error {
	err := pollAPI(func(ctx context.Context) error {
		if n.IsOff() {
			return nil
		}
		if err := n.checkReady(ctx); err != nil {
			return err
		}
		return n.checkProxy()
	})
	if n.IsOff() {
		err = errors.New("it went off: see its console log")
	}
	if err != nil {
		return fmt.Errorf("%s did not get ready: %w", n.Name, err)
	}
	return nil
}

func (n *Node) checkReady(ctx context.Context) error {
	node, err := n.cluster.Clientset.CoreV1().Nodes().Get(ctx, n.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if node.Status.NodeInfo.BootID != n.machine.Load().bootID {
		return errors.New("kubelet has not reported since the boot")
	}
	if !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}) {
		return fmt.Errorf("its conditions are %v", node.Status.Conditions)
	}
	for _, taint := range node.Spec.Taints {
		if taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeUnreachable {
			return fmt.Errorf("it has the taint %s", taint.ToString())
		}
	}
	return nil
}

// checkProxy looks at the rules, because kube-proxy calls itself healthy before it has written any.
func (n *Node) checkProxy() error {
	list := []string{"iptables-save", "-t", "nat"}
	if n.ProxyMode == "nftables" {
		list = []string{"nft", "list", "map", "ip", "kube-proxy", "service-ips"}
	}
	rules, err := n.TryRun(list...)
	if err == nil && !strings.Contains(rules, apiServiceIP) {
		return errors.New("kube-proxy has no rule for the kubernetes Service")
	}
	return err
}

// label is done by the administrator, since kubelet may not give itself every label.
func (n *Node) label(labels map[string]string) error {
	if len(labels) == 0 {
		return nil
	}
	encoded, err := json.Marshal(labels)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	patch := fmt.Appendf(nil, `{"metadata":{"labels":%s}}`, encoded)
	_, err = n.cluster.Clientset.CoreV1().Nodes().Patch(ctx, n.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
