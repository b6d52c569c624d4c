package awsfake

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"time"
)

const metadataDomain = ".metadata.invalid"

// InstanceOptions describe an Instance.
type InstanceOptions struct {
	ID   string     // default: a new one
	IP   netip.Addr // where its traffic goes, and its requests come from; only Traffic and Cloud.Env need it
	Zone string     // default: the region's zone a
	VPC  string     // default DefaultVPC

	// PowerOff is the ACPI signal, and CutPower the end of the machine with no signal.
	// Each runs in a goroutine of its own, for which the end of the test waits.
	PowerOff, CutPower func()
	// ShutdownLimit is the time from PowerOff to CutPower, unless Boot comes first; default 180 s.
	ShutdownLimit time.Duration
}

// Instance is an EC2 instance with its metadata service. Its options are read-only.
type Instance struct {
	InstanceOptions
	serial
	cloud       *Cloud
	metadataURL string
	stopped     bool
	boots       int
	tokens      map[string]time.Time
	notices     map[string]string // by path
	overrides   map[string]string
	events      []ScheduledEvent
	faults      []*fault

	asg         *ASG
	lifecycle   string
	transitions int
	actions     map[string]*lifecycleAction
	hookResults []HookResult
}

// AddInstance starts an instance.
func (c *Cloud) AddInstance(o InstanceOptions) *Instance {
	defer c.lock()()
	n := c.next()
	o.ID = cmp.Or(o.ID, fmt.Sprintf("i-%017x", n))
	o.Zone, o.VPC = cmp.Or(o.Zone, c.Region()+"a"), cmp.Or(o.VPC, DefaultVPC)
	o.ShutdownLimit = cmp.Or(o.ShutdownLimit, 180*time.Second)
	i := &Instance{
		InstanceOptions: o, serial: serial(n), cloud: c, tokens: map[string]time.Time{},
		notices: map[string]string{}, overrides: map[string]string{},
	}
	c.instances[o.ID] = i
	if o.IP.IsValid() {
		c.instanceAt[o.IP] = i
	}
	return i
}

// ProviderID is the value for a Node's spec.providerID.
func (i *Instance) ProviderID() string { return "aws:///" + i.Zone + "/" + i.ID }

// Target is this instance on one port.
func (i *Instance) Target(port uint16) Target { return Target{ID: i.ID, Port: port} }

// MetadataURL is a metadata endpoint that answers as this instance, whoever asks.
func (i *Instance) MetadataURL() string {
	c := i.cloud
	if c.offline {
		return "http://" + i.ID + metadataDomain
	}
	defer c.lock()()
	if i.metadataURL == "" {
		// The SDK drops an endpoint's path, so each instance needs a port.
		i.metadataURL = c.listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { c.serveMetadata(w, r, i) }))
	}
	return i.metadataURL
}

// Shutdown is a direct EC2 stop or terminate: PowerOff at once, with no hook and no notice.
// From then on the instance cannot be registered, and its targets read Target.InvalidState.
func (i *Instance) Shutdown() {
	defer i.cloud.lock()()
	i.shutdown()
}

// Boot tells the cloud that the instance runs again. It drops any spot or rebalance notice.
func (i *Instance) Boot() {
	defer i.cloud.lock()()
	i.stopped = false
	i.boots++
	delete(i.notices, SpotPath)
	delete(i.notices, RebalancePath)
	clear(i.tokens)
}

// Running is false from PowerOff or CutPower until Boot.
func (i *Instance) Running() bool {
	defer i.cloud.lock()()
	return !i.stopped
}

func (i *Instance) shutdown() {
	if !i.stopped {
		i.stopped = true
		i.cloud.callBack(i.PowerOff)
		i.cutPowerAfter(i.ShutdownLimit)
	}
}

func (i *Instance) cutPowerAfter(d time.Duration) {
	boot := i.boots
	i.cloud.after(d, func() {
		if i.boots == boot {
			i.boots++
			i.stopped = true
			i.cloud.callBack(i.CutPower)
		}
	})
}

// sender finds the instance that a request comes from, if any.
func (c *Cloud) sender(r *http.Request) *Instance {
	defer c.lock()()
	if id, ok := strings.CutSuffix(r.Host, metadataDomain); ok {
		return c.instances[id]
	}
	source, _ := netip.ParseAddrPort(r.RemoteAddr)
	return c.instanceAt[source.Addr().Unmap()]
}
