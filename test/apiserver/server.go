package apiserver

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"
)

// startTimeout allows for a machine that is busy with other tests.
const startTimeout = 3 * time.Minute

var errNotInstalled = errors.New("needs etcd, kube-apiserver and kube-controller-manager: put them on PATH, or run `go run ./test/lab/install` as root")

type server struct {
	dir       string
	processes []*exec.Cmd
	config    *rest.Config
	admin     kubernetes.Interface
}

// findProgram prefers the newest Kubernetes that the lab has installed.
func findProgram(name string) (string, error) {
	lab := cmp.Or(os.Getenv("NODEAGENT_LAB_DIR"), "/var/tmp/nodeagent-lab")
	if found, _ := filepath.Glob(filepath.Join(lab, "kubernetes-*[0-9]", "bin", name)); len(found) > 0 {
		return slices.Max(found), nil
	}
	path, err := exec.LookPath(name)
	if err != nil {
		return "", fmt.Errorf("%w: %w", errNotInstalled, err)
	}
	return path, nil
}

func (s *server) start() (err error) {
	etcd, etcdErr := findProgram("etcd")
	api, apiErr := findProgram("kube-apiserver")
	controllers, controllersErr := findProgram("kube-controller-manager")
	if err := cmp.Or(etcdErr, apiErr, controllersErr); err != nil {
		return err
	}
	ports, err := freePorts(3)
	if err != nil {
		return err
	}
	if s.dir, err = os.MkdirTemp("", "apiserver"); err != nil {
		return err
	}
	if err := s.writeCredentials("https://127.0.0.1:" + ports[2]); err != nil {
		return err
	}
	etcdURL, peerURL := "http://127.0.0.1:"+ports[0], "http://127.0.0.1:"+ports[1]
	// Without short election ticks, a lone member waits up to a second to elect itself.
	if err := s.run(etcd, "--data-dir=etcd", "--unsafe-no-fsync", "--heartbeat-interval=10", "--election-timeout=100",
		"--listen-client-urls="+etcdURL, "--advertise-client-urls="+etcdURL,
		"--listen-peer-urls="+peerURL, "--initial-advertise-peer-urls="+peerURL, "--initial-cluster=default="+peerURL); err != nil {
		return err
	}
	if err := s.run(api, "--etcd-servers="+etcdURL, "--bind-address=127.0.0.1", "--secure-port="+ports[2],
		"--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/16",
		"--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key", "--token-auth-file=tokens.csv", "--authorization-mode=RBAC",
		"--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
		"--disable-admission-plugins=ServiceAccount", "--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key"); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	if err := poll(ctx, func() error {
		return s.admin.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
	}); err != nil {
		return fmt.Errorf("the API server did not start: %w\n%s\n%s", err, s.logTail(etcd), s.logTail(api))
	}
	if err := s.run(controllers, "--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0",
		"--kube-api-qps=500", "--kube-api-burst=1000", "--controllers=deployment,replicaset,disruption"); err != nil {
		return err
	}
	return s.install(ctx)
}

func (s *server) writeCredentials(url string) error {
	tlsCert, tlsKey, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	if err != nil {
		return err
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	keyDER, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return err
	}
	token := rand.Text()
	for name, content := range map[string][]byte{
		"tls.crt": tlsCert, "tls.key": tlsKey,
		"accounts.key": pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER}),
		"tokens.csv":   []byte(token + ",admin,admin,system:masters\n"),
		"kubeconfig": fmt.Appendf(nil, `apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: %q, certificate-authority: tls.crt}}]
users: [{name: test, user: {token: %q}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
current-context: test
`, url, token),
	} {
		if err := os.WriteFile(filepath.Join(s.dir, name), content, 0o600); err != nil {
			return err
		}
	}
	if s.config, err = clientcmd.BuildConfigFromFlags("", filepath.Join(s.dir, "kubeconfig")); err != nil {
		return err
	}
	s.config.QPS = -1
	s.admin, err = kubernetes.NewForConfig(s.config)
	return err
}

// agent impersonates what the token of an agent's pod says.
func (s *server) agent(node string) *rest.Config {
	config := rest.CopyConfig(s.config)
	config.Impersonate = rest.ImpersonationConfig{
		UserName: "system:serviceaccount:" + AgentNamespace + ":nodeagent",
		Extra:    map[string][]string{"authentication.kubernetes.io/node-name": {node}},
	}
	return config
}

func (s *server) logPath(program string) string {
	return filepath.Join(s.dir, filepath.Base(program)+".log")
}

func (s *server) logTail(program string) []byte {
	log, _ := os.ReadFile(s.logPath(program))
	return log[max(0, len(log)-2000):]
}

func (s *server) run(program string, args ...string) error {
	log, err := os.Create(s.logPath(program))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = s.dir, log, log, endWithParent()
	if err := cmd.Start(); err != nil {
		return err
	}
	s.processes = append(s.processes, cmd)
	return nil
}

func (s *server) stop() {
	for _, cmd := range s.processes {
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // it reports the kill
	}
	_ = os.RemoveAll(s.dir)
}

func freePorts(count int) (ports []string, err error) {
	for range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close() // only at the end, so that they differ
		_, port, _ := net.SplitHostPort(listener.Addr().String())
		ports = append(ports, port)
	}
	return ports, nil
}

// poll returns the last error if ctx ends first.
func poll(ctx context.Context, try func() error) error {
	for {
		if err := try(); err == nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(100 * time.Millisecond)
	}
}
