package haproxy

import (
	"cmp"
	"fmt"
	"strings"
	"time"
)

// Mode is the layer at which a Balancer works.
type Mode string

const (
	// TCP joins each client connection to one server connection, as an NLB does.
	TCP Mode = "tcp"
	// HTTP balances each request over pooled server connections, as an ALB does. It answers 502 for a
	// broken response, 503 when it has no server or cannot connect, and 504 after IdleTimeout.
	HTTP Mode = "http"
)

// Check is NoCheck, TCPCheck, or a path such as "/healthz" that must answer a GET with 200.
type Check string

const (
	// NoCheck takes every server for healthy.
	NoCheck Check = ""
	// TCPCheck only shakes hands.
	TCPCheck Check = "tcp"
)

// Options describe a Balancer. The zero value balances TCP on loopback, without checks.
type Options struct {
	Host string // address to listen on; default 127.0.0.1
	Mode Mode   // default TCP

	Check         Check
	CheckPort     uint16        // default: each server's traffic port
	CheckInterval time.Duration // default 1 s
	Fall, Rise    int           // checks in a row that change a server's health; default 2

	CheckAfterRemoval bool          // checks go on after Remove
	FailOpen          bool          // with no healthy server, use the unhealthy ones
	ResetUnhealthy    bool          // Cut a server that turns unhealthy, unless it was stopped
	UnhealthyLag      time.Duration // new connections go on this long after a server turns unhealthy

	IdleTimeout    time.Duration // default 350 s for TCP, 60 s for HTTP
	ConnectTimeout time.Duration // default 2 s
}

// WithDefaults returns the options as Start applies them.
func (o Options) WithDefaults() Options {
	o.Mode = cmp.Or(o.Mode, TCP)
	o.CheckInterval = cmp.Or(o.CheckInterval, time.Second)
	o.Fall, o.Rise = cmp.Or(o.Fall, 2), cmp.Or(o.Rise, 2)
	if o.Mode == HTTP {
		o.IdleTimeout = cmp.Or(o.IdleTimeout, 60*time.Second)
	}
	o.IdleTimeout = cmp.Or(o.IdleTimeout, 350*time.Second)
	o.ConnectTimeout = cmp.Or(o.ConnectTimeout, 2*time.Second)
	return o
}

// config keeps checks and traffic in separate backends, since a cloud balancer
// can check a server that gets no traffic, and send to one that fails its checks.
func (o Options) config() string {
	var pooling, httpCheck string
	if o.Mode == HTTP {
		pooling = "http-reuse always"
	}
	if strings.HasPrefix(string(o.Check), "/") {
		httpCheck = fmt.Sprintf("option httpchk GET %s\n  http-check expect status 200", o.Check)
	}
	return fmt.Sprintf(`global
  nbthread 1
  maxconn 4000
defaults
  mode %s
  retries 0
  no option redispatch
  timeout connect %d
  timeout client %[3]d
  timeout server %[3]d
  timeout check 2s
frontend clients
  bind fd@3
  default_backend traffic
backend traffic
  balance roundrobin
  %s
backend checks
  balance roundrobin
  %s
`, o.Mode, o.ConnectTimeout.Milliseconds(), o.IdleTimeout.Milliseconds(), pooling, httpCheck)
}

func (o Options) poolKeywords() string {
	return fmt.Sprintf("pool-max-conn -1 pool-purge-delay %dms", o.IdleTimeout.Milliseconds())
}

func (o Options) checkKeywords() string {
	keywords := fmt.Sprintf("check inter %dms fall %d rise %d", o.CheckInterval.Milliseconds(), o.Fall, o.Rise)
	if o.CheckPort != 0 {
		keywords += fmt.Sprintf(" port %d", o.CheckPort)
	}
	return keywords
}
