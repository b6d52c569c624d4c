package config

import (
	"net"
	"net/netip"
	"strconv"
)

// HAProxy sets the two ways in which the agent can drain HAProxy's servers. Both are off by default.
type HAProxy struct {
	// Instances are the runtime APIs of all HAProxy processes: host:port, or the path of a Unix socket.
	Instances []string `yaml:"instances"`
	// Backends narrows the search for this node's servers. None means all.
	Backends   []string   `yaml:"backends"`
	AgentCheck AgentCheck `yaml:"agentCheck"`
}

// AgentCheck sets the responder to HAProxy's agent-check.
type AgentCheck struct {
	// Address is where it listens. Empty turns it off.
	Address string `yaml:"address"`
	Answer  string `yaml:"answer"`
}

// The values of AgentCheck.Answer.
const (
	AnswerDrain  = "drain"
	AnswerWeight = "weight"
)

var (
	haproxyName = newPattern(`^[\w.:-]+$`, 255)
	haproxyHost = newPattern(`^[a-zA-Z0-9][a-zA-Z0-9.-]*$`, 253)
	// The kernel takes a path of up to 107 bytes.
	haproxySocket = newPattern(`^/[!-~]+$`, 107)
)

func (h *HAProxy) validate(v *checker) {
	each("haproxy.instances", h.Instances, func(path, address string) {
		v.require(isRuntimeAPI(address), path, quote(address), "a host and a port, such as 10.0.0.5:9999, or a socket's path, such as /run/haproxy/admin.sock")
	})
	each("haproxy.backends", h.Backends, v.matches(haproxyName, "a backend's name"))
	v.require(len(h.Backends) == 0 || len(h.Instances) > 0, "haproxy.backends", "backends alone", "haproxy.instances too")
	if h.AgentCheck.Address != "" {
		v.address("haproxy.agentCheck.address", h.AgentCheck.Address)
	}
	v.oneOf("haproxy.agentCheck.answer", &h.AgentCheck.Answer, AnswerDrain, AnswerWeight)
}

func isRuntimeAPI(address string) bool {
	host, port, err := net.SplitHostPort(address)
	_, notIP := netip.ParseAddr(host)
	number, portErr := strconv.ParseUint(port, 10, 16)
	return haproxySocket.fits(address) || err == nil && portErr == nil && number > 0 && (notIP == nil || haproxyHost.fits(host))
}
