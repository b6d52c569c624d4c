package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"k8s.io/apimachinery/pkg/util/uuid"
)

// A bootSpec tells a new process which node to become.
type bootSpec struct {
	Number    int
	Dir       string
	BootID    string
	DualStack bool
}

// A machine is one boot of a node.
type machine struct {
	name    string
	bootID  string
	process *os.Process
	unplug  func()
	off     chan struct{}
	offAt   time.Time // set before off is closed
}

func startMachine(n *Node) (*machine, error) {
	m := &machine{name: n.Name, bootID: string(uuid.NewUUID()), off: make(chan struct{})}
	cmd := exec.Command("/proc/self/exe")
	cmd.Env = []string{stageEnv + "=" + stageNode}
	cmd.SysProcAttr = nodeNamespaces()
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	defer stdin.Close()
	if err := startLogged(cmd, filepath.Join(clusterDir, n.Name+"-console.log")); err != nil {
		return nil, err
	}
	m.process = cmd.Process

	// Named for this boot, as the kernel may still be clearing away the last one's link.
	id := n.Name + "-" + m.bootID[:8]
	groups := parseCgroups(os.Getenv(cgroupsEnv)).child(id)
	cable, err := plugIn(id, m.process.Pid)
	m.unplug = sync.OnceFunc(func() {
		if cable != nil {
			_ = netlink.LinkDel(cable) // fails if it went with its namespace already
		}
	})
	go func() {
		_ = cmd.Wait() // a power-off ends PID 1 with a signal
		m.offAt = time.Now()
		m.unplug() // or the namespace would go on forwarding, and hide every failure
		close(m.off)
		_ = groups.remove() // tried again, and reported, when the lab ends
	}()
	if err == nil {
		err = groups.enter(m.process.Pid)
	}
	if err == nil {
		err = json.NewEncoder(stdin).Encode(bootSpec{n.Number, n.dir(), m.bootID, n.cluster.opts.DualStack})
	}
	if err != nil {
		m.cutPower()
		return nil, err
	}
	return m, nil
}

// cutPower unplugs first, so that no peer hears the kernel close the dying processes' sockets.
func (m *machine) cutPower() {
	m.unplug()
	_ = m.process.Kill()
	<-m.off
}

func (m *machine) isOff() bool {
	select {
	case <-m.off:
		return true
	default:
		return false
	}
}

// withInit calls use with the /proc directory of the node's PID 1, and never with that of another process: commands
// such as poweroff run there. The path goes through an open descriptor, so a reused process ID cannot redirect it.
func (m *machine) withInit(use func(proc string) error) error {
	dir, err := os.Open(fmt.Sprintf("/proc/%d", m.process.Pid))
	if err != nil {
		return errors.New("the node is off")
	}
	defer dir.Close()
	proc := fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), dir.Fd())
	if m.isOff() || !isNodeInit(proc, m.name) {
		return errors.New("the node is off")
	}
	return use(proc)
}

func isNodeInit(proc, name string) bool {
	for _, own := range []string{"/ns/pid", "/ns/mnt", "/ns/net", "/root"} {
		theirs, theirErr := os.Stat(proc + own)
		ours, ourErr := os.Stat("/proc/self" + own)
		if theirErr != nil || ourErr != nil || os.SameFile(theirs, ours) {
			return false
		}
	}
	hostname, err := os.ReadFile(proc + "/root/etc/hostname")
	return err == nil && string(hostname) == name+"\n"
}

func (m *machine) run(argv []string) (stdout string, err error) {
	err = m.withInit(func(proc string) error {
		enter := []string{"nsenter", "--root=" + proc + "/root", "--wd=" + proc + "/root", "--mount=" + proc + "/ns/mnt"}
		for _, namespace := range []string{"pid", "net", "uts", "ipc", "cgroup"} {
			enter = append(enter, "--"+namespace+"="+proc+"/ns/"+namespace)
		}
		enter = append(enter, "/usr/bin/env", "-i", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/opt/lab/bin")
		stdout, err = output("", append(enter, argv...)...)
		return err
	})
	return stdout, err
}
