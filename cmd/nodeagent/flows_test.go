package main

import (
	"io"
	"net"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

func runFlows(args ...string) (string, error) {
	var out strings.Builder
	command := newFlowsCommand()
	command.SetArgs(append([]string{}, args...))
	command.SetOut(&out)
	command.SetErr(io.Discard)
	err := command.Execute()
	return strings.Join(strings.Fields(out.String()), " "), err
}

func TestFlowsRefusesBadPorts(t *testing.T) {
	for _, port := range []string{"0", "65536", "-1", "http", "", "0x50", "80,443"} {
		if _, err := runFlows("--port", port); err == nil || !strings.Contains(err.Error(), "1 to 65535") {
			t.Errorf("--port %q: got %v", port, err)
		}
	}
}

func TestFlowsPrintsTheTable(t *testing.T) {
	// The thread stays locked, so its namespace and capabilities end with the test.
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatalf("needs root, to make a network namespace: %v", err)
		}
		t.Skipf("needs root, to make a network namespace: %v", err)
	}
	client, node, pod := net.IP{10, 1, 0, 2}, net.IP{10, 1, 0, 1}, net.IP{10, 2, 0, 2}
	if err := netlink.ConntrackCreate(netlink.ConntrackTable, unix.AF_INET, &netlink.ConntrackFlow{
		FamilyType: unix.AF_INET,
		Forward:    netlink.IPTuple{Protocol: unix.IPPROTO_UDP, SrcIP: client, SrcPort: 40000, DstIP: node, DstPort: 30053},
		Reverse:    netlink.IPTuple{Protocol: unix.IPPROTO_UDP, SrcIP: pod, SrcPort: 53, DstIP: client, DstPort: 40000},
		TimeOut:    600,
	}); err != nil {
		t.Fatal(err)
	}
	for args, want := range map[string]string{
		"":                    "10.1.0.1:30053 udp 1 1 0 0 Entries in the table: 1",
		"--port 30053":        "*:30053 tcp 0 0 0 0 *:30053 udp 1 1 0 0",
		"--json":              `{ "total": 1, "rows": [ { "address": "10.1.0.1", "port": 30053, "protocol": "udp", "open": 1,`,
		"--port 30053 --json": `{ "port": 30053, "protocol": "udp", "open": 1, "inUse": 1, "idle": 0, "closed": 0 }`,
	} {
		if got, err := runFlows(strings.Fields(args)...); err != nil || !strings.Contains(got, want) {
			t.Errorf("flows %s: got %q, %v; want %q", args, got, err, want)
		}
	}

	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0]); err != nil {
		t.Fatal(err)
	}
	if _, err := runFlows(); err == nil || !strings.Contains(err.Error(), "CAP_NET_ADMIN") {
		t.Errorf("without capabilities: got %v", err)
	}
}
