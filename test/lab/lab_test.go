package lab

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestReleaseIsInstalledOnlyIfEveryChecksumHolds(t *testing.T) {
	for _, corrupt := range []string{"", "/kube-proxy"} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch program, isSum := strings.CutSuffix(r.URL.Path, ".sha256"); {
			case isSum:
				fmt.Fprintf(w, "%x\n", sha256.Sum256([]byte(program)))
			case program != corrupt:
				fmt.Fprint(w, program)
			}
		}))
		dir := filepath.Join(t.TempDir(), "kubernetes")
		err := installDir(dir, func(dir string) error { return downloadRelease(server.URL, dir) })
		server.Close()
		if want := corrupt == ""; (err == nil) != want || exists(dir+"/bin/kubelet") != want {
			t.Errorf("with %q corrupt: error %v, installed %t", corrupt, err, exists(dir))
		}
	}
}

func TestNoCommandRunsOutsideANode(t *testing.T) {
	hostname, _ := os.ReadFile("/etc/hostname")
	m := &machine{name: strings.TrimSpace(string(hostname)), process: &os.Process{Pid: os.Getpid()}}
	if err := m.withInit(func(string) error { return nil }); err == nil {
		t.Error("the test's own process was taken for a node")
	}
}

func TestOnlyTheLabsCgroupsAreSwept(t *testing.T) {
	got := parseCgroups("/sys/fs/cgroup/cpu\n/home/nodeagent-lab\n\n/sys/fs/cgroup/cpu/nodeagent-lab")
	if want := (cgroups{"/sys/fs/cgroup/cpu/nodeagent-lab"}); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestPodLogJoinsSplitLines(t *testing.T) {
	got := decodeCRILog("T stdout P a long \nT stdout F line\nT stderr F \nT stdout F end\n")
	if want := "a long line\n\nend\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestACommandThatStopsItselfIsContinued(t *testing.T) {
	// The subshell ends the command if nothing continues it.
	got, err := output("", "sh", "-c", `(sleep 5; kill -KILL $$) >/dev/null 2>&1 & kill -STOP $$; kill $!; echo continued`)
	if err != nil || got != "continued\n" {
		t.Errorf("got %q, %v", got, err)
	}
}
