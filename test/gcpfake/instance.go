package gcpfake

import (
	"net/netip"
	"time"
)

// The values of maintenance-event, other than NONE.
const (
	Migrate   = "MIGRATE_ON_HOST_MAINTENANCE"
	Terminate = "TERMINATE_ON_HOST_MAINTENANCE"
)

const (
	maintenanceKey = "maintenance-event"
	// SpotLimit is how long a Spot VM has power after it is preempted.
	SpotLimit = 30 * time.Second
	// stopLimit is the same for any other stop.
	stopLimit = 120 * time.Second
)

// InstanceOptions describe a virtual machine.
type InstanceOptions struct {
	// Name is also the name of its Node.
	Name, Zone string
	// IP is where its requests come from.
	IP netip.Addr
	// PowerOff is the ACPI signal, and CutPower what follows whether or not it was heeded. Both may be nil.
	PowerOff, CutPower func()
}

// Instance is a virtual machine.
type Instance struct {
	InstanceOptions
	cloud *Cloud
	keys  map[string]*key
}

// AddInstance starts a machine with no notice pending.
func (c *Cloud) AddInstance(options InstanceOptions) *Instance {
	i := &Instance{InstanceOptions: options, cloud: c, keys: map[string]*key{}}
	i.SetMachineType("e2-standard-4")
	i.Set("scheduling/preemptible", "FALSE")
	i.Set("preempted", "FALSE")
	i.Set(maintenanceKey, "NONE")
	c.locked(func() { c.instances = append(c.instances, i) })
	return i
}

// SetMachineType takes a short name. The key holds a path.
func (i *Instance) SetMachineType(name string) {
	i.Set("machine-type", "projects/123456789/machineTypes/"+name)
}

// ProviderID is what the Node of such an instance has.
func ProviderID(zone, name string) string { return "gce://" + Project + "/" + zone + "/" + name }

// Preempt gives the notice and the ACPI signal together, as for a Spot VM.
func (i *Instance) Preempt() {
	i.Set("preempted", "TRUE")
	i.stop(SpotLimit)
}

// Maintain begins host maintenance after the warning. Like the real service, it gives the notice
// only if the key has been read since it last changed.
func (i *Instance) Maintain(event string, warning time.Duration) {
	var read bool
	i.cloud.locked(func() { read = i.keys[maintenanceKey].read })
	if read {
		i.Set(maintenanceKey, event)
	}
	i.cloud.after(warning, func() {
		if event == Terminate {
			i.stop(stopLimit)
		} else {
			i.Set(maintenanceKey, "NONE")
		}
	})
}

func (i *Instance) stop(limit time.Duration) {
	if i.PowerOff != nil {
		i.cloud.after(0, i.PowerOff)
	}
	if i.CutPower != nil {
		i.cloud.after(limit, i.CutPower)
	}
}
