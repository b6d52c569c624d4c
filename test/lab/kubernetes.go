package lab

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"
)

const (
	kubernetesVersion = "1.34"
	releaseURL        = "https://dl.k8s.io/release/v" + kubernetesVersion + ".1/bin/linux/" + runtime.GOARCH
)

var kubernetesPrograms = []string{
	"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy", "kubectl",
}

func kubernetesDir() string { return cachePath("kubernetes-" + kubernetesVersion) }

// kubernetesOnPath is all or nothing, so that a stray kubectl does not mix versions.
func kubernetesOnPath() bool {
	for _, program := range kubernetesPrograms {
		if !onPath(program) {
			return false
		}
	}
	return true
}

func kubernetesProgram(name string) string {
	if path, err := exec.LookPath(name); err == nil && kubernetesOnPath() {
		return path
	}
	return filepath.Join(kubernetesDir(), "bin", name)
}

func installKubernetes() error {
	if kubernetesOnPath() {
		return nil
	}
	if onPath("micromamba") {
		err := installDir(kubernetesDir(), func(dir string) error {
			say("installing Kubernetes %s from conda-forge", kubernetesVersion)
			return runInstaller("micromamba", "create", "-y", "-q", "-p", dir, "--override-channels", "-c", "conda-forge",
				"kubernetes-server="+kubernetesVersion, "kubernetes-node="+kubernetesVersion, "kubernetes-client="+kubernetesVersion)
		})
		if err == nil {
			return nil
		}
		say("%v", err)
	}
	return installDir(kubernetesDir(), func(dir string) error {
		say("downloading Kubernetes from %s", releaseURL)
		return downloadRelease(releaseURL, dir)
	})
}

func downloadRelease(baseURL, dir string) error {
	bin := filepath.Join(dir, "bin")
	if err := os.MkdirAll(bin, 0o755); err != nil {
		return err
	}
	for _, program := range kubernetesPrograms {
		if err := downloadChecked(baseURL+"/"+program, filepath.Join(bin, program)); err != nil {
			return fmt.Errorf("%w; or put all of %s on PATH", err, strings.Join(kubernetesPrograms, ", "))
		}
	}
	return nil
}

func downloadChecked(url, path string) error {
	published, err := download(url + ".sha256")
	if err != nil {
		return err
	}
	program, err := download(url)
	if err != nil {
		return err
	}
	sum := sha256.Sum256(program)
	if !bytes.HasPrefix(published, []byte(hex.EncodeToString(sum[:]))) {
		return fmt.Errorf("%s does not match its published SHA-256 checksum: try again", url)
	}
	return os.WriteFile(path, program, 0o755)
}

func download(url string) ([]byte, error) {
	client := http.Client{Timeout: 10 * time.Minute}
	response, err := client.Get(url)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", url, response.Status)
	}
	return io.ReadAll(response.Body)
}
