package ask

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/nodeagent/nodeagent/test/testnet"
)

const otherPort = testnet.PodPort + 1

// redirect sends the entrance's new connections to otherPort, as a Service does when its pod leaves.
func (r *rig) redirect() {
	c := new(nftables.Conn)
	table := c.AddTable(&nftables.Table{Family: nftables.TableFamilyIPv4, Name: "redirect"})
	chain := c.AddChain(&nftables.Chain{Name: "test", Table: table, Type: nftables.ChainTypeNAT, Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityNATDest})
	c.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: testnet.ToPort(r.entrance.Port(),
		&expr.Immediate{Register: 1, Data: r.Pod.AsSlice()},
		&expr.Immediate{Register: 2, Data: binaryutil.BigEndian.PutUint16(otherPort)},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: 1, RegProtoMin: 2})})
	must(r.T, c.Flush())
}

// startHAProxy runs it in the clients' namespace, which test/haproxy cannot do. It takes over r.other.
func (r *rig) startHAProxy(to netip.AddrPort, keywords string) {
	program, err := exec.LookPath("haproxy")
	if err != nil {
		if program, err = exec.LookPath("/usr/sbin/haproxy"); err != nil {
			testnet.Lacks(r.T, "the haproxy package")
		}
	}
	config := filepath.Join(r.T.TempDir(), "haproxy.cfg")
	must(r.T, os.WriteFile(config, fmt.Appendf(nil, `global
  nbthread 1
  maxconn 100
listen pool
  mode http
  bind fd@3
  retries 0
  http-reuse always
  server pod %s pool-purge-delay 1h %s
`, to, keywords), 0o600))
	listener, err := r.other.(*net.TCPListener).File()
	must(r.T, err)
	defer listener.Close()
	cmd := exec.Command(program, "-db", "-f", config)
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{listener}, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	r.In(r.ClientNS, func() { must(r.T, cmd.Start()) })
	r.T.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
}

func TestHAProxyEmptiesItsPoolAndLosesNothing(t *testing.T) {
	bothProtocols(t, func(t *testing.T, http2 bool) {
		r, keywords := newRig(testnet.New(t, testnet.IPv4), testnet.ClusterPort), "proto h1"
		if http2 {
			keywords = "proto h2"
		}
		r.startHAProxy(r.entrance, keywords)
		r.left.Store(true) // so the clients dial HAProxy
		r.Listen(r.PodNS, otherPort)
		servers := &rig{Network: r.Network, leaving: r.leaving, other: r.Listeners[otherPort]}
		server := servers.serve(http2, slowly(digest))
		l := r.start(false, 6, 2000)
		r.redirect()
		r.wantAllToLeave(l, func() { server.Close() })
	})
}
