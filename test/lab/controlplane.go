package lab

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	apiServiceIP = "10.96.0.1"
	// apiReadyFile appears in sharedDir once the API server answers.
	apiReadyFile = "api-ready"

	certPath = clusterDir + "/tls.crt"
	keyPath  = clusterDir + "/tls.key"
)

// writeCredentials makes one key, for TLS and for service accounts. Each user's token is a plain word:
// nothing outside the lab can reach the server.
func (c *Cluster) writeCredentials() error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "lab"},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(0, 1, 0),
		IsCA: true, BasicConstraintsValid: true,
		IPAddresses: []net.IP{net.ParseIP(HostIP), net.ParseIP(apiServiceIP)},
		DNSNames:    []string{"kubernetes.default.svc"},
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	if err != nil {
		return err
	}
	keyDER, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return err
	}
	c.certificate = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	tokens := "admin,admin,admin,system:masters\nproxy,system:kube-proxy,proxy\n"
	for n := 1; n <= maxNodes; n++ {
		tokens += fmt.Sprintf("n%d,system:node:n%[1]d,n%[1]d,system:nodes\n", n)
	}
	return writeFiles("/", map[string]string{
		certPath:                   string(c.certificate),
		keyPath:                    string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER})),
		clusterDir + "/tokens.csv": tokens,
		c.Kubeconfig:               c.kubeconfigFor("admin"),
	})
}

func (c *Cluster) kubeconfigFor(token string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Config
clusters: [{name: lab, cluster: {server: "https://%s:6443", certificate-authority-data: %s}}]
users: [{name: lab, user: {token: %s}}]
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
current-context: lab
`, HostIP, base64.StdEncoding.EncodeToString(c.certificate), token)
}

func (c *Cluster) connect() (err error) {
	if c.RESTConfig, err = clientcmd.BuildConfigFromFlags("", c.Kubeconfig); err != nil {
		return err
	}
	c.RESTConfig.QPS = -1
	c.Clientset, err = kubernetes.NewForConfig(c.RESTConfig)
	return err
}

func (c *Cluster) startAPIServer() error {
	// Without short election ticks, a lone member waits up to a second to elect itself.
	if err := c.startDaemon("etcd", "--data-dir="+clusterDir+"/etcd", "--heartbeat-interval=10", "--election-timeout=100"); err != nil {
		return err
	}
	if err := poll(startTimeout, func() error { return dial("127.0.0.1:2379") }); err != nil {
		return fmt.Errorf("etcd did not start: %w", err)
	}
	var services []string
	for _, f := range families(c.opts.DualStack) {
		services = append(services, f.services)
	}
	return c.startDaemon(kubernetesProgram("kube-apiserver"), "--etcd-servers=http://127.0.0.1:2379",
		"--advertise-address="+HostIP, "--service-cluster-ip-range="+strings.Join(services, ","),
		"--tls-cert-file="+certPath, "--tls-private-key-file="+keyPath, "--token-auth-file="+clusterDir+"/tokens.csv",
		"--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction", "--allow-privileged",
		"--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
		"--kubelet-preferred-address-types=InternalIP", "--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file="+keyPath, "--service-account-signing-key-file="+keyPath)
}

// startControllers waits for the API server, then starts its clients, on the nodes too.
func (c *Cluster) startControllers() error {
	if err := pollAPI(func(ctx context.Context) error {
		return c.Clientset.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
	}); err != nil {
		return fmt.Errorf("the API server did not start: %w", err)
	}
	if err := writeFiles(sharedDir, map[string]string{apiReadyFile: ""}); err != nil {
		return err
	}
	common := []string{"--kubeconfig=" + c.Kubeconfig, "--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=1000"}
	if err := c.startDaemon(kubernetesProgram("kube-scheduler"), common...); err != nil {
		return err
	}
	return c.startDaemon(kubernetesProgram("kube-controller-manager"), append(common, "--root-ca-file="+certPath,
		"--service-account-private-key-file="+keyPath, "--flex-volume-plugin-dir="+clusterDir+"/volume-plugins")...)
}

func (c *Cluster) startDaemon(program string, args ...string) error {
	cmd := exec.Command(program, args...)
	if err := startLogged(cmd, filepath.Join(clusterDir, filepath.Base(program)+".log")); err != nil {
		return err
	}
	c.daemons = append(c.daemons, cmd)
	return nil
}

func dial(address string) error {
	conn, err := net.DialTimeout("tcp", address, time.Second)
	if err != nil {
		return err
	}
	return conn.Close()
}
