package gcp

import (
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/test/gcpfake"
)

func TestOnlyAMachineKnownToHaveGPUsGetsTheHour(t *testing.T) {
	// The hour counts from the read before, which is 2 s old.
	const hour, minute = "58m58s", "1m0s"
	withGPU := func(s *scene) { s.nodeHasGPU = true }
	for _, c := range []struct {
		name, machineType, want string
		edit                    func(*scene)
	}{
		{name: "built in", machineType: "g2-standard-8", want: hour},
		{name: "built in", machineType: "a3-highgpu-8g", want: hour},
		{name: "attached", machineType: "n1-standard-8", want: hour, edit: withGPU},
		{name: "attached", machineType: "custom-4-8192", want: hour, edit: withGPU},
		{name: "none", machineType: "n1-standard-8", want: minute},
		{name: "impossible", machineType: "e2-standard-4", want: minute, edit: withGPU},
		{name: "undocumented", machineType: "a3-ultragpu-8g", want: minute, edit: withGPU},
		{name: "undocumented", machineType: "a4-highgpu-8g", want: minute, edit: withGPU},
		{name: "spot", machineType: "g2-standard-8", want: minute, edit: func(s *scene) { s.Set("scheduling/preemptible", "TRUE") }},
		{name: "unreadable", machineType: "g2-standard-8", want: minute, edit: func(s *scene) { s.cloud.Break("machine-type", gcpfake.Denied) }},
		{name: "set by hand", machineType: "g2-standard-8", want: "10m0s", edit: func(s *scene) { s.settings.Maintenance.Warning = 10 * time.Minute }},
	} {
		t.Run(c.name+" "+c.machineType, func(t *testing.T) {
			run(t, func(s *scene) {
				if s.SetMachineType(c.machineType); c.edit != nil {
					c.edit(s)
				}
				s.watchIdle()
				s.Maintain(gcpfake.Terminate, time.Hour)
				s.want(0, "maintenance in "+c.want+" forced=true")
				s.Preempt()
				s.want(0, "preemption in 30s forced=true")
			})
		})
	}
}

func TestANoticeOfUnknownAgeGetsNoHour(t *testing.T) {
	run(t, func(s *scene) {
		s.SetMachineType("g2-standard-8")
		s.Set("maintenance-event", gcpfake.Terminate)
		s.watch()
		s.want(time.Second, "maintenance in 1m0s forced=true", "withdraw preemption")
	})
}
