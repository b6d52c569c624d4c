package config

import (
	"fmt"
	"net"
	"net/netip"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
)

// The bounds of a drain's timeout, wherever it is set.
const (
	MinTimeout = time.Second
	MaxTimeout = 24 * time.Hour
)

var (
	clusterName = newPattern(`^[\w.-]*$`, 255)
	hookName    = newPattern(`^[\w/-]+$`, 255)
	classicName = newPattern(`^[a-zA-Z0-9-]+$`, 32)
	targetGroup = newPattern(`^([a-zA-Z0-9-]{1,32}|arn:[\w-]+:elasticloadbalancing:[\w-]+:\d+:targetgroup/[\w-]+/\w+)$`, 1024)
)

// pattern checks the length outside the expression, because regexp compiles x{1,255} to 255 copies of x.
type pattern struct {
	shape   *regexp.Regexp
	longest int
}

func newPattern(shape string, longest int) pattern {
	return pattern{regexp.MustCompile(shape), longest}
}

func (p pattern) fits(text string) bool { return len(text) <= p.longest && p.shape.MatchString(text) }

// check has a line for each setting that its type alone does not confine.
// It also gives enumerated values their proper letter case.
func (c *Config) check() []problem {
	var v checker
	v.duration("timeout", c.Timeout, MinTimeout, MaxTimeout)
	each("nodeGroups", c.NodeGroups, func(path string, g NodeGroup) {
		v.selector(path+".selector", g.Selector)
		v.duration(path+".timeout", g.Timeout, MinTimeout, MaxTimeout)
	})
	v.address("listen", c.Listen)
	v.address("traffic.kubeProxy", c.Traffic.KubeProxy)
	_, _, isLimit := c.Turns.parse()
	v.require(isLimit, "turns.atOnce", quote(c.Turns.AtOnce), "a number of nodes such as 2, or a share from 1% to 100%")
	if c.Metrics.Listen != "" {
		v.address("metrics.listen", c.Metrics.Listen)
	}
	// The value is not shown, as it may be the URL itself.
	v.require(c.Webhook.URLFile == "" || path.IsAbs(c.Webhook.URLFile), "webhook.urlFile", "something else", "the absolute path of a file that holds the URL")
	v.oneOf("webhook.format", &c.Webhook.Format, WebhookJSON, WebhookSlack)
	v.duration("gcp.preemption.warning", c.GCP.Preemption.Warning, 5*time.Second, MaxTimeout)
	v.duration("gcp.maintenance.warning", c.GCP.Maintenance.Warning, 5*time.Second, MaxTimeout)
	c.HAProxy.validate(&v)
	v.number("preStop.port", c.PreStop.Port, 1, 65535)
	v.duration("preStop.settle", c.PreStop.Settle, 0, time.Hour)
	v.duration("preStop.reserve", c.PreStop.Reserve, 2*time.Second, time.Hour)
	v.oneOf("log.level", &c.Log.Level, "debug", "info", "warn", "error")
	v.oneOf("log.format", &c.Log.Format, "text", "json")
	each("triggers.taints", c.Triggers.Taints, v.taintKey)
	v.duration("balancers.settle", c.Balancers.Settle, 0, time.Hour)
	v.duration("balancers.healthyAfter", c.Balancers.HealthyAfter, 0, time.Hour)
	v.duration("traffic.idleAfter", c.Traffic.IdleAfter, time.Second, MaxTimeout)
	v.duration("traffic.quietFloor", c.Traffic.QuietFloor, time.Second, time.Hour)
	each("traffic.hostPorts", c.Traffic.HostPorts, func(path string, port uint16) { v.number(path, int(port), 1, 65535) })
	v.number("pods.maxReplacements", c.Pods.MaxReplacements, 1, 1000)
	v.duration("pods.streamGrace", c.Pods.StreamGrace, 0, MaxTimeout)
	v.matches(clusterName, "a cluster's name")("aws.clusterName", c.AWS.ClusterName)
	each("aws.targetGroups", c.AWS.TargetGroups, v.matches(targetGroup, "a target group's name or ARN"))
	each("aws.classicLoadBalancers", c.AWS.ClassicLoadBalancers, v.matches(classicName, "a Classic Load Balancer's name"))
	v.matches(hookName, "a lifecycle hook's name")("aws.lifecycleHook", c.AWS.LifecycleHook)
	v.duration("aws.scheduledEvents.leadTime", c.AWS.ScheduledEvents.LeadTime, time.Second, 14*24*time.Hour)
	v.duration("aws.rebalance.undoAfter", c.AWS.Rebalance.UndoAfter, time.Second, MaxTimeout)
	return v.problems
}

type checker struct{ problems []problem }

func each[T any](path string, list []T, check func(path string, item T)) {
	for i, item := range list {
		check(element(path, i), item)
	}
}

func (v *checker) require(ok bool, path, found, want string) {
	if !ok {
		v.problems = append(v.problems, problem{path: path, text: "found " + found + ", want " + want})
	}
}

func (v *checker) duration(path string, d, least, most time.Duration) {
	v.require(least <= d && d <= most, path, short(d), "a duration from "+short(least)+" to "+short(most))
}

func (v *checker) number(path string, n, least, most int) {
	v.require(least <= n && n <= most, path, strconv.Itoa(n), fmt.Sprintf("a number from %d to %d", least, most))
}

func (v *checker) oneOf(path string, value *string, allowed ...string) {
	for _, a := range allowed {
		if strings.EqualFold(*value, a) {
			*value = a
			return
		}
	}
	v.require(false, path, quote(*value), "one of "+strings.Join(allowed, ", "))
}

func (v *checker) matches(p pattern, want string) func(path, value string) {
	return func(path, value string) { v.require(p.fits(value), path, quote(value), want) }
}

// selector refuses an empty one: it would match every node, and hide the groups after it.
func (v *checker) selector(path, selector string) {
	want := `a label selector such as "pool=ingress"`
	_, err := labels.Parse(selector)
	if err != nil {
		want += fmt.Sprintf(" (%.200s)", err)
	}
	v.require(err == nil && strings.TrimSpace(selector) != "", path, quote(selector), want)
}

func (v *checker) taintKey(path, key string) {
	v.require(len(validation.IsQualifiedName(key)) == 0, path, quote(key), "a taint's key alone, such as example.com/leaving")
}

func (v *checker) address(path, address string) {
	host, port, splitErr := net.SplitHostPort(address)
	_, hostErr := netip.ParseAddr(host)
	number, portErr := strconv.ParseUint(port, 10, 16)
	ok := splitErr == nil && (hostErr == nil || host == "" || host == "localhost") && portErr == nil && number > 0
	v.require(ok, path, quote(address), "an IP address and a port from 1 to 65535, such as 127.0.0.1:10286")
}

// short writes 5m for 5m0s.
func short(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}
